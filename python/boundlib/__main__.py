"""The `boundlib` command."""

import os
import signal
import sys

from boundlib import _native


def main() -> int:
    # Python's own handler only sets a flag, which no Python code would be running to see.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.setdefault("BOUNDLIB_PYTHON", sys.executable)
    return _native.run_command(["boundlib", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
