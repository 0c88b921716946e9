"""The `instep` command: hands the process over to the program that came with the library."""

import os
import signal
import sys
from typing import NoReturn

from instep._library import library_path


def main() -> NoReturn:
    program = library_path().parent.parent / "bin" / "instep"
    # Python ignores these, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execv(program, [str(program), *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"instep: cannot run {program}: {error.strerror}")


if __name__ == "__main__":
    main()
