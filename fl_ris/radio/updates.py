"""What the devices send in one round."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fl_ris.arrays import Index, Real, make_read_only, read_only, row_norms


@dataclass(frozen=True)
class Updates:
    """The devices' vectors: their updates, or the symbols that a codec has made of them.

    All its arrays are read-only.
    """

    vectors: Real  # g_k, [devices, D]
    devices: Index  # who sends, in increasing order
    weights: Real  # ω_k, which sum to one
    layers: tuple[int, ...]  # the lengths of the model's layers, which sum to D

    def __post_init__(self) -> None:
        make_read_only(self, "vectors", "devices", "weights")

    @classmethod
    def of(cls, vectors: Real) -> "Updates":
        """All devices, equally weighted, in one layer."""
        count, dimension = vectors.shape
        return cls(vectors, np.arange(count), np.full(count, 1 / count), (dimension,))

    def of_only(self, rows: Index) -> "Updates":
        """Some rows, given in increasing order, with weights that sum to one again."""
        if len(rows) == len(self.devices):
            return self
        weights = self.weights[rows] / self.weights[rows].sum()
        return Updates(self.vectors[rows], self.devices[rows], weights, self.layers)

    def with_norms(self, norms: Real) -> "Updates":
        """For whoever has computed `norms` already: it saves a pass over the vectors."""
        updates = replace(self)
        vars(updates)["norms"] = read_only(norms)
        return updates

    @cached_property
    def norms(self) -> Real:
        """‖g_k‖, [devices]."""
        return read_only(row_norms(self.vectors))

    @cached_property
    def mean(self) -> Real:
        """g = Σ ω_k g_k, what the server wants."""
        return read_only(self.weights.astype(self.vectors.dtype) @ self.vectors)

    @cached_property
    def mean_norm(self) -> float:
        """‖g‖."""
        return float(row_norms(self.mean))
