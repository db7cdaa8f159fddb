"""FedAvg's keywords that stand for settings."""

from collections.abc import Mapping
from typing import Any

from fl_ris.errors import InputError
from fl_ris.settings import Settings


def with_fedavg_keywords(settings: Settings, keywords: Mapping[str, Any]) -> Settings:
    """Raises where a keyword and a stated setting disagree."""
    devices, changes = settings.devices, dict[str, Any]()
    for name in ("min_train_nodes", "min_evaluate_nodes", "min_available_nodes"):
        if keywords.get(name, 0) > devices:
            raise InputError(f"{name} = {keywords[name]}, but the settings have {devices} devices")
    if "fraction_train" in keywords:
        if not 0 < (fraction := keywords["fraction_train"]) <= 1:
            raise InputError(f"fraction_train = {fraction}: should be above 0 and at most 1")
        invited = max(int(devices * fraction), keywords.get("min_train_nodes", 2), 1)  # as FedAvg
        changes["participation"] = min(invited / devices, 1)
    if "weighted_by_key" in keywords:
        changes["weighting"] = "examples"
    for name in changes.keys() & settings.model_fields_set:
        if getattr(settings, name) != changes[name]:
            raise InputError(
                f"FedAvg's keywords ask for {name} = {changes[name]}, and the settings for "
                f"{getattr(settings, name)}; give only one of them"
            )
    return settings.replace(**changes) if changes else settings
