"""The `nervure` command."""

import signal
import sys

from nervure import _native


def main() -> int:
    # Python's handler would run only once the command had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["nervure", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
