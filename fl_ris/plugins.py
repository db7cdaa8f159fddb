"""Finds schemes, channels, attacks, tasks and client apps by name.

A name is a built-in one, `module:object` or `file.py:object`, followed by any options:
`aligned(mode=statistical)`. Only text travels, so a name means the same in every process.
"""

import hashlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from fl_ris.errors import FlRisError, InputError, explain, located

BUILT_IN = {
    "scheme": {
        "I": "schemes.statistical:SchemeI",
        "II": "schemes.statistical:SchemeII",
        "ideal": "aggregators.digital:Ideal",
        "bev-random": "schemes.best_effort:RandomPhases",
        "bev-rr": "schemes.best_effort:RoundRobin",
        "bev-ro": "schemes.best_effort:RandomOrthogonalization",
        "bev-minmse": "schemes.min_mse:MinMse",
        "gbma": "schemes.gbma:Gbma",
        "fdm": "schemes.gbma:Fdm",
        "aligned": "schemes.aligned:Aligned",
        "inversion": "schemes.inversion:TruncatedInversion",
        "cotaf": "schemes.inversion:Cotaf",
        "median": "aggregators.digital:Median",
        "trimmed-mean": "aggregators.digital:TrimmedMean",
        "krum": "aggregators.digital:Krum",
    },
    "channel": {
        "ris": "channels.ris:RisChannel",
        "array": "channels.direct:ArrayChannel",
        "direct": "channels.direct:DirectChannel",
        "mac": "channels.mac:MacChannel",
        "orthogonal": "channels.mac:OrthogonalChannel",
    },
    "attack": {
        "zero-gradient": "attacks:ZeroGradient",
        "gaussian": "attacks:GaussianJamming",
        "sign-flip": "attacks:SignFlip",
        "other-task": "attacks:OtherTask",
        "channel-aware": "attacks:ChannelAware",
    },
    "task": {
        "mnist-5k": "tasks.images:Mnist5k",
        "mnist": "tasks.images:Mnist",
        "fashion-mnist": "tasks.images:FashionMnist",
        "cifar10": "tasks.images:Cifar10",
        "songs": "tasks.regression:Songs",
        "ridge": "tasks.regression:SyntheticRidge",
        "localization": "tasks.localization:Localization",
    },
    "client": {},
}
DATA_SUFFIXES = (".csv", ".tsv", ".npz", ".mat")


class Plugin(BaseModel):
    """Base of everything that can be named. Its fields are its options."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


Built = TypeVar("Built", bound=Plugin)


@dataclass(frozen=True)
class Name:
    """A parsed name: a built-in, a module or a file; the object in it; the options as text."""

    source: str
    attribute: str = ""
    options: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Name":
        call = re.fullmatch(r"(.*?)\s*\(((?:[^()]*=[^()]*)?)\)", text.strip())
        head, inside = call.groups() if call else (text.strip(), "")
        pairs = [item.partition("=") for item in inside.split(",") if item.strip()]
        options = tuple((key.strip(), value.strip().strip("'\"")) for key, _, value in pairs)
        source, colon, attribute = head.rpartition(":")
        if colon and attribute.isidentifier():
            return cls(source, attribute, options)
        return cls(head, "", options)

    @property
    def is_data(self) -> bool:
        return not self.attribute and self.source.lower().endswith(DATA_SUFFIXES)

    @property
    def is_file(self) -> bool:
        return self.is_data or self.source.endswith(".py")

    def anchored(self, folder: Path) -> "Name":
        """With a relative path made absolute, so that it holds in any working folder."""
        if not self.is_file:
            return self
        return replace(self, source=str((folder / Path(self.source).expanduser()).resolve()))

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value}" for key, value in self.options)
        head = f"{self.source}:{self.attribute}" if self.attribute else self.source
        return f"{head}({options})" if options else head


def short_name(text: str) -> str:
    """A name without its folders, for tables and legends."""
    name = Name.parse(text)
    return str(replace(name, source=Path(name.source).name) if name.is_file else name)


def checked_name(kind: str, value: Any) -> Any:
    """The lasting form of a name, or of a class that was given in its place."""
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    if not isinstance(value, str):
        return value
    name = Name.parse(value)
    if name.attribute or (kind == "task" and name.is_data):
        return str(name.anchored(Path.cwd()))
    for choice in BUILT_IN[kind]:
        if choice.lower() == name.source.lower():
            return str(replace(name, source=choice))
    files = ["a .csv, .npz or .mat file"] if kind == "task" else []
    choices = ", ".join([*BUILT_IN[kind], *files, "module:object"])
    raise ValueError(f"unknown {kind}; choose from {choices} or file.py:object")


@contextmanager
def blame(what: str) -> Iterator[None]:
    """Report an exception in a user's code as bad input, with the place where it was raised."""
    try:
        yield
    except FlRisError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {located(error)}") from error


def _import_file(path: Path) -> ModuleType:
    """Import a file under a name made from its text, so that an edit takes effect."""
    text = path.read_bytes()
    name = f"fl_ris_plugin_{hashlib.sha256(bytes(path) + text).hexdigest()[:16]}"
    if name not in sys.modules:
        packages = list(takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents))
        for folder in (path.parent, path.parents[len(packages)], Path.cwd()):
            _allow_imports_from(folder)
        package = ".".join(folder.name for folder in reversed(packages))
        spec = importlib.util.spec_from_file_location(f"{package}.{name}".lstrip("."), path)
        assert spec
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        module.__name__ = name  # its package serves only its relative imports
        try:
            exec(compile(text, path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _allow_imports_from(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def source_file(text: str) -> Path | None:
    """The file of a name that `find` has loaded."""
    name = Name.parse(text)
    file = name.source if name.is_file else getattr(sys.modules[name.source], "__file__", None)
    return Path(file) if file else None


def find(kind: str, text: str) -> Any:
    """The object that a name stands for."""
    name = Name.parse(text)
    if name.is_data:
        name = Name("fl_ris.tasks.table", "TableTask")
    elif not name.attribute:
        name = Name.parse(f"fl_ris.{BUILT_IN[kind][name.source]}")
    with blame(f"cannot load the {kind} {short_name(text)}"):
        if name.is_file:
            return getattr(_import_file(Path(name.source)), name.attribute)
        if not name.source.startswith("fl_ris."):
            _allow_imports_from(Path.cwd())
        return getattr(importlib.import_module(name.source), name.attribute)


def build(kind: str, text: str, *bases: type[Built]) -> Built:
    """An instance of the named class, with its options validated."""
    found, name, label = find(kind, text), Name.parse(text), f"the {kind} {short_name(text)}"
    if not (isinstance(found, type) and issubclass(found, bases)):
        expected = " or ".join(f"fl_ris.{base.__name__}" for base in bases)
        raise InputError(f"{label} must be a subclass of {expected}")
    options = {key.replace("-", "_"): value for key, value in name.options}
    with blame(label):
        try:
            built: Built = found(**options, **({"path": name.source} if name.is_data else {}))
        except ValidationError as error:
            raise InputError(f"{label}: {explain(error, found.model_fields, 'option')}") from None
    return built
