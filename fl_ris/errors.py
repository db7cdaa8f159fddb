"""The failures that are reported as a message, without a traceback."""

import difflib
import os
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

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


def is_users(filename: str) -> bool:
    """Whether a source file is neither ours nor a library's."""
    return not filename.startswith(_OURS + _LIBRARIES)


def located(error: BaseException, method: Callable[..., Any] | None = None) -> str:
    """`describe`, with the last line of a user's code that led to it, or else that of `method`."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames]
    if code := getattr(method, "__code__", None):
        places.insert(0, (code.co_filename, code.co_firstlineno))
    own = [(file, line) for file, line in places if is_users(file)]
    place = f" ({Path(own[-1][0]).name}, line {own[-1][1]})" if own else ""
    is_our_check = type(error) is ValueError and frames and frames[-1].filename.startswith(_OURS)
    return " ".join((str(error) if is_our_check else describe(error)).split()) + place


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def explain(error: ValidationError, known: Iterable[str], noun: str = "setting") -> str:
    """pydantic's findings, each with the name and the value at fault."""
    findings = []
    for finding in error.errors():
        name = ".".join(map(str, finding["loc"][:1]))
        if not name:
            findings.append(finding["msg"].removeprefix("Value error, "))
        elif finding["type"] == "extra_forbidden":
            findings.append(f"unknown {noun} {name!r}{suggestion(name, known)}")
        elif finding["type"] == "missing":
            findings.append(f"the {noun} {name} is required")
        else:
            reason = finding["msg"].removeprefix("Value error, ").removeprefix("Input ")
            findings.append(f"{name} = {finding['input']!r}: {reason}")
    return "; ".join(findings)
