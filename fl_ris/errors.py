"""The failures that are reported as a message, without a traceback."""

import difflib
import os
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

_ROOT = Path(__file__).parent.parent
_OURS = tuple(f"{_ROOT / name}{os.sep}" for name in ("fl_ris", "server", "clients"))
_LIBRARIES = ("<frozen", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


class FlRisError(Exception):
    """A failure whose message says all that a user needs."""

    exit_code = 1


class InputError(FlRisError):
    """A setting, file or plug-in is at fault."""

    exit_code = 2


class Diverged(FlRisError):
    """The model left the range of meaningful numbers."""


class QuorumLost(FlRisError):
    """Too few devices answered to go on."""


def describe(error: BaseException) -> str:
    """One line for any exception."""
    return str(error) if isinstance(error, FlRisError) else f"{type(error).__name__}: {error}"


def located(error: BaseException) -> str:
    """`describe`, with the last line of a user's own code that led to the exception."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_OURS + _LIBRARIES)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    is_our_check = type(error) is ValueError and frames and frames[-1].filename.startswith(_OURS)
    return " ".join((str(error) if is_our_check else describe(error)).split()) + place


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def explain(error: ValidationError, known: Iterable[str], noun: str = "setting") -> str:
    """pydantic's findings, each with the name and the value at fault."""
    findings = []
    for finding in error.errors():
        name = str(finding["loc"][0])
        if finding["type"] == "extra_forbidden":
            findings.append(f"unknown {noun} {name!r}{suggestion(name, known)}")
        elif finding["type"] == "missing":
            findings.append(f"the {noun} {name} is required")
        else:
            reason = finding["msg"].removeprefix("Value error, ").removeprefix("Input ")
            findings.append(f"{name} = {finding['input']!r}: {reason}")
    return "; ".join(findings)
