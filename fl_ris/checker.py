"""Tells the author of a scheme whether it keeps its promises."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fl_ris.aggregators import AirAggregator, make_aggregator
from fl_ris.commands import command
from fl_ris.errors import InputError
from fl_ris.montecarlo import Measurement, measure
from fl_ris.randomness import stream
from fl_ris.settings import Settings
from fl_ris.updates import Updates

_DIMENSION = 64
_STANDARD_ERRORS = 4


@dataclass(frozen=True)
class SchemeCheck:
    unbiased: bool
    within_budget: bool
    matches_theory: bool | None  # None where there is no closed form
    declared_unbiased: bool
    budget: str
    measurement: Measurement

    @property
    def ok(self) -> bool:
        """It keeps its budget and its theory, and is unbiased if it says so."""
        honest = self.unbiased or not self.declared_unbiased
        return honest and self.within_budget and self.matches_theory is not False

    def __str__(self) -> str:
        found, words = self.measurement, {True: "yes", False: "NO", None: "no closed form"}
        power = f"peak {found.peak_power:.3g}, mean {found.mean_power:.3g} of the budget"
        power = "it declares none" if self.budget == "none" else f"{self.budget} budget: {power}"
        theory = f", theory {found.theory.total:.4g}" if found.theory else ""
        return (
            f"unbiased:        {words[self.unbiased]} (squared bias {found.bias:.2g} ± "
            f"{found.bias_stderr:.1g} of "
            f"‖g‖²{'' if self.declared_unbiased else '; declared biased'})\n"
            f"within budget:   {words[self.within_budget]} ({power})\n"
            f"matches theory:  {words[self.matches_theory]} "
            f"(NMSE {found.nmse:.4g} ± {found.nmse_stderr:.1g}{theory})"
        )


@command()
def check_scheme(scheme: Any, trials: int = 20_000, **values: Any) -> SchemeCheck:
    """Simulate a scheme, given by name or as a class, on updates of unequal norms.

    The default scene is small, with senders 50 to 300 m from the RIS, so that a bias of 2% in the
    coefficients shows. Any setting can be changed.
    """
    scene: dict[str, Any] = {"devices": 6, "interferers": 3, "elements": 64, "power_dbm": 20}
    settings = Settings(**{**scene, **values, "scheme": scheme})
    for role, count in (("device", settings.devices), ("interferer", settings.interferers)):
        if getattr(settings, f"{role}_distances") is None:
            settings = settings.replace(
                **{f"{role}_distances": np.linspace(300, 50, count).tolist()}
            )
    aggregator = make_aggregator(settings)
    if not isinstance(aggregator, AirAggregator):
        raise InputError(
            f"{settings.scheme} is not sent over the air, so there is nothing to check"
        )
    if trials < 100:
        raise InputError(f"trials = {trials}: the check needs at least 100")
    rng = stream(settings.seed, "check")
    vectors = rng.normal(size=(settings.devices, _DIMENSION)) + rng.normal(size=_DIMENSION)
    vectors *= rng.uniform(0.3, 1, (settings.devices, 1))

    aggregator.enforces_budget = False  # so that an excess is measured, not refused
    found = measure(aggregator, Updates.of(vectors), trials)
    slack = _STANDARD_ERRORS * found.mean_power_stderr
    power = {"peak": found.peak_power, "average": found.mean_power - slack, "none": 0.0}[
        aggregator.scheme.budget
    ]
    matches = None
    if found.theory:
        tolerance = _STANDARD_ERRORS * found.nmse_stderr
        matches = math.isclose(found.nmse, found.theory.total, rel_tol=1e-5, abs_tol=tolerance)
    return SchemeCheck(
        not found.is_biased,
        power <= 1 + 1e-5,
        matches,
        aggregator.scheme.unbiased,
        aggregator.scheme.budget,
        found,
    )
