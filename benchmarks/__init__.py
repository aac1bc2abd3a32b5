"""Boundlib beside its peers and the bare device. See README.md in this directory."""
