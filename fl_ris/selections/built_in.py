"""Selections that take the share `participation` of the devices."""

from typing import ClassVar

import numpy as np

from fl_ris.arrays import Index
from fl_ris.selections.base import Candidates, Selection


class Uniform(Selection):
    """At random, anew in each round."""

    sees_channels: ClassVar[bool] = False

    def select(self, candidates: Candidates) -> Index:
        if candidates.count == candidates.devices:
            return np.arange(candidates.devices)
        return candidates.rng.choice(candidates.devices, candidates.count, replace=False)


class Strongest(Selection):
    """Those that arrive strongest in this round. A far device may never take part."""

    def select(self, candidates: Candidates) -> Index:
        return np.argsort(-candidates.strength_mw, kind="stable")[: candidates.count]
