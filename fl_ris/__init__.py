"""Federated learning over the air, with a reconfigurable intelligent surface.

Names are imported when first used, since torch, Flower and Ray take seconds to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

_EXPORTS = {
    "analysis.check": "SchemeCheck check_scheme",
    "clients": "as_device",
    "codecs.base": "Codec CodecContext Decoded Encoded",
    "engines": "open_grid",
    "errors": "Diverged FlRisError InputError QuorumLost",
    "radio.attacks": "Attack Target",
    "radio.channels": "Channel RisChannel",
    "radio.updates": "Updates",
    "schemes.base": "Csi Design Link Scheme",
    "schemes.digital": "Rule",
    "schemes.statistical": "StatisticalScheme",
    "selections.base": "Candidates Selected Selection",
    "server": "OverTheAirStrategy",
    "settings": "Settings",
    "studies.channels": "save_channels",
    "studies.load": "load",
    "studies.mse": "mse",
    "studies.plan": "Plan plan",
    "studies.report": "figures report",
    "studies.reproduce": "reproduce",
    "studies.result": "Result",
    "studies.resume": "resume",
    "studies.sweep": "sweep",
    "studies.train": "train",
    "tasks.base": "Task per_example",
    "tasks.images": "Cifar10 FashionMnist Mnist Mnist5k",
    "tasks.localization": "Localization",
    "tasks.regression": "Songs SyntheticRidge",
    "tasks.table": "TableTask",
    "theory.error": "ErrorParts",
}

if TYPE_CHECKING:  # the same names, for editors
    from fl_ris import theory as theory
    from fl_ris.analysis.check import SchemeCheck as SchemeCheck, check_scheme as check_scheme
    from fl_ris.clients import as_device as as_device
    from fl_ris.codecs.base import (
        Codec as Codec,
        CodecContext as CodecContext,
        Decoded as Decoded,
        Encoded as Encoded,
    )
    from fl_ris.engines import open_grid as open_grid
    from fl_ris.errors import (
        Diverged as Diverged,
        FlRisError as FlRisError,
        InputError as InputError,
        QuorumLost as QuorumLost,
    )
    from fl_ris.radio.attacks import Attack as Attack, Target as Target
    from fl_ris.radio.channels import Channel as Channel, RisChannel as RisChannel
    from fl_ris.radio.updates import Updates as Updates
    from fl_ris.schemes.base import Csi as Csi, Design as Design, Link as Link, Scheme as Scheme
    from fl_ris.schemes.digital import Rule as Rule
    from fl_ris.schemes.statistical import StatisticalScheme as StatisticalScheme
    from fl_ris.selections.base import (
        Candidates as Candidates,
        Selected as Selected,
        Selection as Selection,
    )
    from fl_ris.server import OverTheAirStrategy as OverTheAirStrategy
    from fl_ris.settings import Settings as Settings
    from fl_ris.studies.channels import save_channels as save_channels
    from fl_ris.studies.load import load as load
    from fl_ris.studies.mse import mse as mse
    from fl_ris.studies.plan import Plan as Plan, plan as plan
    from fl_ris.studies.report import figures as figures, report as report
    from fl_ris.studies.reproduce import reproduce as reproduce
    from fl_ris.studies.result import Result as Result
    from fl_ris.studies.resume import resume as resume
    from fl_ris.studies.sweep import sweep as sweep
    from fl_ris.studies.train import train as train
    from fl_ris.tasks.base import Task as Task, per_example as per_example
    from fl_ris.tasks.images import (
        Cifar10 as Cifar10,
        FashionMnist as FashionMnist,
        Mnist as Mnist,
        Mnist5k as Mnist5k,
    )
    from fl_ris.tasks.localization import Localization as Localization
    from fl_ris.tasks.regression import Songs as Songs, SyntheticRidge as SyntheticRidge
    from fl_ris.tasks.table import TableTask as TableTask
    from fl_ris.theory.error import ErrorParts as ErrorParts
else:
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
