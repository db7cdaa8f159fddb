"""The command line. It imports nothing heavy until a command runs."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from fl_ris.cli.commands import app
from fl_ris.cli.display import errors
from fl_ris.errors import FlRisError, InputError
from fl_ris.system.interrupts import interruptible


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit codes: 0 done, 2 bad input, 130 interrupted, 1 any other failure."""
    words = sys.argv[1:] if arguments is None else arguments
    atexit.register(gc.freeze)  # or Python searches all of torch for garbage on its way out
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot take Greek letters
        sys.stdout.reconfigure(errors="replace")
    try:
        if words and not words[0].startswith("-") and words[0] not in app:
            commands = [name for name in app if not name.startswith("-")]
            raise InputError(f"unknown command {words[0]!r}; choose from {', '.join(commands)}")
        with interruptible():
            code = app(words)
    except CycloptsError as error:
        errors.print(f"error: {error}")
        return 2
    except FlRisError as error:
        errors.print(f"error: {error}")
        return error.exit_code
    except KeyboardInterrupt as interrupt:
        errors.print(str(interrupt) or "Interrupted.")
        return 130
    return code or 0
