"""Positions, powers and shadowing, drawn once per run. The RIS is the origin."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fl_ris.arrays import Complex, Real, from_db
from fl_ris.randomness import stream
from fl_ris.settings import Setup

MIN_DISTANCE_M = 1.0


@dataclass(frozen=True)
class Senders:
    """The devices or the interferers. Every field has the shape [senders]."""

    distance_m: Real  # from the RIS
    angle_rad: Real  # at the RIS, from the direction of the server
    power_mw: Real
    shadowing: Real  # an amplitude
    carrier_phase_rad: Real  # of the line of sight

    def __len__(self) -> int:
        return len(self.distance_m)

    @property
    def position_m(self) -> Complex:
        """x + jy, with the server on the positive x axis."""
        return self.distance_m * np.exp(1j * self.angle_rad)


@dataclass(frozen=True)
class Placement:
    devices: Senders
    interferers: Senders

    def as_stated(self, nodes: list[dict[str, Any]]) -> "Placement":
        """With the distances and powers that nodes state, given as in enrolment.json."""
        distance_m, power_mw = self.devices.distance_m.copy(), self.devices.power_mw.copy()
        for node in nodes:
            hosted = slice(node["first_device"], node["first_device"] + node["devices"])
            if "distance_m" in node["stated"]:
                distance_m[hosted] = node["stated"]["distance_m"]
            if "power_dbm" in node["stated"]:
                power_mw[hosted] = from_db(node["stated"]["power_dbm"])
        return replace(
            self, devices=replace(self.devices, distance_m=distance_m, power_mw=power_mw)
        )


def place(settings: Setup) -> Placement:
    """Senders uniform over the disk. Adding one leaves the others where they are."""
    interferer_dbm = settings.interferer_power_dbm
    if interferer_dbm is None:
        interferer_dbm = settings.power_dbm
    return Placement(
        _senders(settings, "device", settings.devices, settings.power_dbm),
        _senders(settings, "interferer", settings.interferers, interferer_dbm),
    )


def without_interferers(placement: Placement, settings: Setup) -> Placement:
    nobody = settings.model_copy(update=dict.fromkeys(_stated_lists("interferer")))
    return replace(placement, interferers=_senders(nobody, "interferer", 0, 0.0))


def reads_of_powers(settings: Setup, has_interferers: bool) -> set[str]:
    names = {"device_powers_dbm"} | (set() if settings.device_powers_dbm else {"power_dbm"})
    if has_interferers:
        names |= {"interferer_power_dbm", "interferer_powers_dbm"}
    return names


def reads_of_positions(settings: Setup, uses_angles: bool) -> set[str]:
    names = set()
    for role in ("device", "interferer") if settings.interferers else ("device",):
        names.add(f"{role}_distances")
        if getattr(settings, f"{role}_distances") is None:
            names.add("radius_m")
        if uses_angles:
            names.add(f"{role}_angles_deg")
    return names


def _stated_lists(role: str) -> list[str]:
    return [f"{role}_{quantity}" for quantity in ("distances", "angles_deg", "powers_dbm")]


def _senders(settings: Setup, role: str, count: int, power_dbm: float) -> Senders:
    def stated(quantity: str, otherwise: Real) -> Real:
        values = getattr(settings, f"{role}_{quantity}")
        return otherwise if values is None else np.array(values, dtype=np.float64)

    area, turn, phase = stream(settings.seed, f"{role} placement").random((count, 3)).T
    shadowing = stream(settings.seed, f"{role} shadowing").standard_normal(count)
    return Senders(
        distance_m=stated("distances", np.maximum(settings.radius_m * area**0.5, MIN_DISTANCE_M)),
        angle_rad=np.radians(stated("angles_deg", 360 * turn)),
        power_mw=from_db(stated("powers_dbm", np.full(count, power_dbm))),
        shadowing=np.sqrt(from_db(settings.shadowing_db * shadowing)),
        carrier_phase_rad=2 * np.pi * phase,
    )
