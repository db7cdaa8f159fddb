"""The result of a Monte Carlo simulation, and the statistics behind it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fl_ris.theory.error import ErrorParts


def is_biased(bias: Any, stderr: Any) -> Any:
    """Beyond sampling error: for a squared bias, this is about five standard errors of the mean."""
    return (bias > 2.5 * stderr) & (bias > 1e-10)


class Estimated(NamedTuple):
    value: Any
    stderr: Any

    @classmethod
    def mean(cls, total: Any, total_of_squares: Any, trials: int) -> "Estimated":
        mean = total / trials
        return cls(mean, np.sqrt(np.maximum(total_of_squares / trials - mean**2, 0) / (trials - 1)))

    def over(self, power: float) -> tuple[float, float]:
        """Normalised by ‖g‖²; undefined if that is zero."""
        scale = 1 / power if power else math.nan
        return float(self.value * scale), float(self.stderr * scale)

    def largest(self) -> tuple[float, float]:
        """Of an array of estimates."""
        return float(self.value.max()), float(self.stderr[self.value.argmax()])


@dataclass(frozen=True)
class Measurement:
    """Everything but the powers is normalised by ‖g‖², and is NaN if that is zero."""

    nmse: float
    nmse_stderr: float
    bias: float  # ‖E ĝ - g‖², estimated without bias, so it can come out below zero
    bias_stderr: float
    simulated: ErrorParts | None = None  # the parts add up to the NMSE only if uncorrelated
    theory: ErrorParts | None = None
    departures: tuple[str, ...] = ()  # the settings that rule the closed form out
    peak_power: float = math.nan  # the largest p_k ‖g_k‖² / P_k of any device and trial
    mean_power: float = math.nan  # the largest mean of that over the trials
    mean_power_stderr: float = math.nan

    @property
    def is_biased(self) -> bool:
        return bool(is_biased(self.bias, self.bias_stderr))

    def row(self) -> dict[str, float]:
        """The columns of mse.csv."""
        nothing = ErrorParts(math.nan, math.nan, math.nan)
        theory, simulated = self.theory or nothing, self.simulated or nothing
        return {
            "nmse": self.nmse,
            "nmse_stderr": self.nmse_stderr,
            "nmse_theory": theory.total,
            **theory._asdict(),
            **{f"simulated_{name}": value for name, value in simulated._asdict().items()},
            "bias": self.bias,
            "bias_stderr": self.bias_stderr,
        }
