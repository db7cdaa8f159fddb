"""The steps that devices take on their own data within one round."""

from collections.abc import Callable

import numpy as np

from fl_ris.arrays import Real
from fl_ris.settings import Settings

# (step, weights, out): writes the batch's gradient into `out`. If the forward pass itself has
# moved the weights, as Embedding's max_norm does, it gives by how much they have fallen.
Gradient = Callable[[int, Real, Real], Real | None]


def take_local_steps(
    gradient_at: Gradient, start: Real, update: Real, lr: float, decay: float, settings: Settings
) -> None:
    """Write (w - w′) / lr into `update`: [D] for one device, or [devices, D] for several.

    The first step's penalty, decay · w, is left out: it is the same for all devices.
    """
    mu, momentum = settings.proximal_mu, settings.local_momentum
    fall = gradient_at(0, start, update)
    velocity = update + decay * start if momentum else 0.0
    if fall is not None:
        update += fall / lr
    for step in range(1, settings.local_steps):
        weights = -lr * (update + decay * start if decay else update)
        weights += start
        direction = np.empty_like(update)
        fall = gradient_at(step, weights, direction)
        if momentum:
            direction += momentum * velocity
        if mu or decay:
            direction += mu * (weights - start) + decay * weights
        update += direction
        velocity = direction
        if fall is not None:
            update += fall / lr
