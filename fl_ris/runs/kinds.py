"""Tells what a folder of results holds."""

from pathlib import Path
from typing import Literal

Kind = Literal["reproduction", "sweep", "mse", "run"]

# In this order, since a sweep and an mse have a config.toml too.
_MARKS: dict[Kind, str] = {
    "reproduction": "reproduce.json",
    "sweep": "sweep.json",
    "mse": "mse.csv",
    "run": "config.toml",
}


def kind_of(folder: Path) -> Kind | None:
    return next((kind for kind, name in _MARKS.items() if (folder / name).exists()), None)
