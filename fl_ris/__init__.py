"""Federated learning over the air, with a reconfigurable intelligent surface.

Names are imported when first used, since torch, Flower and Ray take seconds to load.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "settings": "Settings",
    "errors": "FlRisError InputError Diverged QuorumLost",
    "experiments.train": "train Result",
    "experiments.resume": "resume",
    "experiments.mse": "mse",
    "experiments.sweep": "sweep",
    "experiments.report": "report",
    "experiments.reproduce": "reproduce",
    "checker": "check_scheme",
    "server": "OverTheAirStrategy",
    "clients": "as_device",
    "engines": "open_grid",
    "schemes.base": "Scheme Link Csi Design",
    "schemes.statistical": "StatisticalScheme",
    "aggregators.digital": "Rule",
    "channels.base": "Channel",
    "channels.ris": "RisChannel",
    "attacks": "Attack Target",
    "tasks.base": "Task per_example",
    "theory.error": "ErrorParts",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = [*_MODULES, "theory"]


def __getattr__(name: str) -> Any:
    if name == "theory":
        return import_module("fl_ris.theory")
    if name not in _MODULES:
        raise AttributeError(f"module 'fl_ris' has no attribute {name!r}")
    return getattr(import_module(f"fl_ris.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
