"""The `defaults` of the built-in tasks. They stand here, since loading a task imports torch."""

from collections.abc import Mapping
from typing import Any

Values = Mapping[str, Any]

MNIST: Values = {"eval_every": 50}
MNIST_5K: Values = {"eval_every": 10}
CIFAR10: Values = {"rounds": 2000, "eval_every": 100}
DATA_FILE: Values = {"split": "iid"}  # two-labels would trim every label to the rarest one

_ONE_ROW_EACH: Values = {"rounds": 300, "eval_every": 1}
LOCALIZATION: Values = {**_ONE_ROW_EACH, "devices": 200, "learning_rate": 2.0, "node_energy": 0.1}
RIDGE: Values = {**_ONE_ROW_EACH, "devices": 500, "learning_rate": 0.05, "energy_exponent": 1.0}
SONGS: Values = {**RIDGE, "learning_rate": 0.01}  # an outlier sets G, and I diverges at 0.05
SONGS_BY_SCHEME: Mapping[str, Values] = {
    scheme: {"learning_rate": 0.05} for scheme in ("gbma", "fdm", "ideal")
}

BY_NAME: Mapping[str, tuple[Values, Mapping[str, Values]]] = {
    "mnist-5k": (MNIST_5K, {}),
    "mnist": (MNIST, {}),
    "fashion-mnist": (MNIST, {}),
    "cifar10": (CIFAR10, {}),
    "songs": (SONGS, SONGS_BY_SCHEME),
    "ridge": (RIDGE, {}),
    "localization": (LOCALIZATION, {}),
}
