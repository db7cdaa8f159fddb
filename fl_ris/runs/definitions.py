"""What a class is made of, if it is in a script or a notebook, whose other lines may change."""

import hashlib
import inspect
import sys
from argparse import Namespace
from collections.abc import Iterator
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from fl_ris.errors import is_users
from fl_ris.settings.siblings import code_files

_PLAIN = (bool, int, float, complex, str, bytes, type(None))


def definition(thing: Any) -> bytes:
    """Its code, and that of the classes, functions and values that it uses, as text."""
    return "\n".join(_parts(thing, {})).encode()


def _parts(thing: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(thing, _PLAIN):
        yield repr(thing)
    elif id(thing) not in seen:
        seen[id(thing)] = thing  # kept alive, or a later value might get its id
        for part in _within(thing):
            yield from _parts(part, seen)


def _within(thing: Any) -> list[Any]:
    if isinstance(thing, dict):
        return [*thing, *thing.values()]
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, thing))
    if isinstance(thing, CodeType):
        return [thing.co_code, *thing.co_names, *thing.co_consts]
    if isinstance(thing, staticmethod | classmethod | property):
        return [getattr(thing, "fget", None) or getattr(thing, "__func__", None)]
    module = thing if isinstance(thing, ModuleType) else inspect.getmodule(thing)
    if getattr(module, "__name__", "") != "__main__":
        file = getattr(module, "__file__", None)
        is_own = file and file.endswith(".py") and is_users(file)
        code = [path.read_bytes() for path in code_files(Path(str(file)))] if is_own else []
        return [*code, *_of_a_librarys_value(thing)]
    if isinstance(thing, FunctionType):
        used = [thing.__globals__.get(name) for name in _names(thing.__code__)]
        held = [cell.cell_contents for cell in thing.__closure__ or ()]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *used, *held]
    if isinstance(thing, type):
        own = {
            name: value
            for name, value in vars(thing).items()
            if isinstance(value, FunctionType) or not name.startswith(("__", "_abc"))
        }
        options = [field.default for field in getattr(thing, "model_fields", {}).values()]
        return [*thing.__bases__, own, *options]
    return [] if isinstance(thing, ModuleType) else [type(thing), getattr(thing, "__dict__", None)]


def _of_a_librarys_value(thing: Any) -> list[Any]:
    """Not of every object: a logger or a progress bar changes without changing a result."""
    torch = sys.modules.get("torch")
    if torch and isinstance(thing, torch.nn.Module):
        return [repr(thing), thing.state_dict()]
    if torch and isinstance(thing, torch.Tensor):
        from fl_ris.tasks.tensors import bytes_of

        return [thing.shape, str(thing.dtype), bytes_of(thing)]
    if hasattr(thing, "tobytes") and not isinstance(thing, type):
        return [getattr(thing, "shape", None), hashlib.sha256(thing.tobytes()).hexdigest()]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, Namespace | SimpleNamespace):
        return [vars(thing)]
    if isinstance(thing, range | slice | Enum | Number):
        return [repr(thing)]
    return [getattr(thing, "__name__", None)] if callable(thing) else []


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
