"""Finding an acoustic source from the energy at many sensors: the GBMA paper's second task."""

import math
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from fl_ris.randomness import stream
from fl_ris.settings import Settings, task_defaults
from fl_ris.settings.task_defaults import Values
from fl_ris.tasks.base import OneRowEach, per_example
from fl_ris.tasks.examples import Examples, Federation, Shards

_SIDE_M = 100.0
_SOURCE_M = (60.0, 60.0)


class Localization(OneRowEach):
    """f_n(θ) = (x_n - A/‖θ - r_n‖²)², which is not convex. Each device is one sensor."""

    defaults: ClassVar[Values] = task_defaults.LOCALIZATION

    strength: float = Field(1000.0, gt=0, description="A, the energy of the source at 1 m.")
    measurement_std: float = Field(0.3, ge=0, description="Of the noise in a sensor's reading.")
    keep_out_m: float = Field(15.0, gt=0, le=50, description="No sensor is nearer to the source.")
    start_x_m: float = Field(55.0, description="The first guess of the source's x.")
    start_y_m: float = Field(55.0, description="The first guess of the source's y.")

    def model(self) -> nn.Module:
        """Maps a sensor's position r to θ - r. The bias is θ, and the weight is fixed."""
        offset = nn.Linear(2, 2)
        offset.weight = nn.Parameter(-torch.eye(2), requires_grad=False)
        offset.bias = nn.Parameter(torch.tensor([self.start_x_m, self.start_y_m]))
        return offset

    @per_example
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (targets - self.strength / outputs.square().sum(dim=1)).square()

    def deal(self, settings: Settings) -> Federation:
        rng, count = stream(settings.seed, "sensors"), settings.devices
        sensors = np.empty((0, 2))
        while len(sensors) < count:
            drawn = _SIDE_M * rng.random((count, 2))
            far = np.linalg.norm(drawn - _SOURCE_M, axis=1) >= self.keep_out_m
            sensors = np.concatenate([sensors, drawn[far]])[:count]
        noise = self.measurement_std * stream(settings.seed, "measurements").standard_normal(count)
        energy = self.strength / np.sum((sensors - _SOURCE_M) ** 2, axis=1)
        rows = Examples.of(sensors, energy + noise)
        return Federation(rows, rows, Shards.one_each(count))

    def evaluate(self, model: nn.Module, test: Examples) -> dict[str, float]:
        return {"position_error_m": math.dist(model.get_parameter("bias").tolist(), _SOURCE_M)}
