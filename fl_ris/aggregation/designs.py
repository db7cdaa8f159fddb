"""Checks what a scheme has designed."""

from dataclasses import replace
from typing import Any

import numpy as np

from fl_ris.schemes.base import Design, Link

_BUDGET_TOLERANCE = 1e-5


def checked(design: Design, link: Link, trials: int, needs_steering: bool) -> Design:
    """The design with every field at its full shape. Raises if a field cannot be right."""
    if not isinstance(design, Design):
        raise TypeError(f"design gave a {type(design).__name__}; expected a fl_ris.Design")

    def shaped(name: str, value: Any, **axes: int) -> Any:
        value, full = np.asarray(value), (trials, *axes.values())
        if value.shape not in (full, full[1:]):
            raise ValueError(
                f"{name} has the shape {value.shape}; "
                f"expected [{', '.join(['trials', *axes])}] = {full}, with or without trials"
            )
        return value if value.shape == full else value[None].repeat(trials, axis=0)

    if design.steering is None and needs_steering:
        raise ValueError("steering is missing; this channel has elements to steer")
    steering = np.ones(1, np.complex64) if design.steering is None else design.steering
    design = replace(
        design,
        transmit=shaped("transmit", design.transmit, devices=len(link.norms)),
        denoiser=shaped("denoiser", design.denoiser),
        steering=shaped("steering", steering, elements=link.elements),
    )
    if not (np.isfinite(design.transmit).all() and np.isfinite(steering).all()):
        raise ValueError("transmit and steering must be finite")
    if np.iscomplexobj(design.denoiser) or not np.greater(design.denoiser, 0).all():
        raise ValueError("denoiser must be real and positive")
    return design


def check_budget(design: Design, link: Link, budget: str) -> None:
    """p_k ‖g_k‖² ≤ P_k: in every trial for a peak budget, over the fading for an average one."""
    if budget == "none":
        return
    square = np.abs(design.transmit).max(axis=0) ** 2 if budget == "peak" else design.mean_square
    if square is None:
        raise ValueError("a scheme with an average budget must give mean_square")
    excess = float(np.max(square * link.norms**2 / link.power_mw))
    if not excess <= 1 + _BUDGET_TOLERANCE:
        raise ValueError(f"a device would send at {excess:.4g} times its {budget} power budget")
