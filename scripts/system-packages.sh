#!/bin/sh
# Usage: system-packages.sh COMMAND[:DEBIAN_PACKAGE]...
# Installs the packages of the commands that are missing if this is root, and otherwise says how.
set -eu

missing=""
for wanted in "$@"; do
    PATH="$PATH:/usr/sbin" command -v "${wanted%%:*}" >/dev/null || missing="$missing ${wanted##*:}"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "Missing:$missing. On Debian or Ubuntu: sudo apt-get install$missing" >&2
    exit 1
fi
apt-get update -qq
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
