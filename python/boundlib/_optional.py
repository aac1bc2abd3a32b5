"""The optional packages, which are imported only when they are used."""

import importlib
import sys
from typing import Any


def is_instance(value: object, module: str, cls: str) -> bool:
    """`isinstance` that imports nothing: without its module loaded, a class has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), cls, ()))


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        error.msg = f"{error.msg}; install {module.partition('.')[0]}, or Boundlib with its [{extra}] extra"
        raise
