"""Rules that see every sender's vector: the exact mean, and the robust digital baselines."""

from abc import abstractmethod
from functools import cache
from typing import ClassVar

import numpy as np
from pydantic import Field

from fl_ris.arrays import Real
from fl_ris.settings import plugins

_SORTING_NETWORK_ROWS = 48  # above this, NumPy's sort is faster


class Rule(plugins.Plugin):
    """Combines vectors that arrive without error, each on a channel of its own.

    The interferers get channels too, and the rule is told how many of the senders they are.
    """

    uses_radio: ClassVar[bool] = True  # only `ideal` does without

    bits_per_use: float = Field(2.0, gt=0, description="Bits that one channel use carries.")

    def senders_needed(self, attackers: int) -> int:
        """The fewest senders, attackers included, with which it works."""
        return 1

    def memory_bytes(self, senders: int) -> int:
        """What `combine` needs beyond the vectors, such as for a matrix of their distances."""
        return 0

    @abstractmethod
    def combine(self, vectors: Real, attackers: int) -> Real:
        """[senders, D] to [D]."""


class Ideal(Rule):
    """The exact mean, with no radio and no interferers: centralised descent."""

    uses_radio: ClassVar[bool] = False

    def combine(self, vectors: Real, attackers: int) -> Real:
        mean: Real = vectors.mean(axis=0)
        return mean


class Median(Rule):
    """The median of each coordinate."""

    def combine(self, vectors: Real, attackers: int) -> Real:
        return _trimmed_mean(vectors, cut=(len(vectors) - 1) // 2)


class TrimmedMean(Rule):
    """The mean of each coordinate without its M largest and M smallest values."""

    def senders_needed(self, attackers: int) -> int:
        return 2 * attackers + 1

    def combine(self, vectors: Real, attackers: int) -> Real:
        return _trimmed_mean(vectors, cut=min(attackers, (len(vectors) - 1) // 2))


class Krum(Rule):
    """The vector nearest to its n - M - 2 nearest neighbours. `keep` above 1 is Multi-Krum."""

    keep: int = Field(1, ge=1, description="How many of the best vectors are averaged.")

    def senders_needed(self, attackers: int) -> int:
        return max(2 * attackers + 3, self.keep)

    def memory_bytes(self, senders: int) -> int:
        return 32 * senders**2

    def combine(self, vectors: Real, attackers: int) -> Real:
        gram = (vectors @ vectors.T).astype(np.float64)
        distances = np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram
        neighbours = max(len(vectors) - attackers - 2, 1)
        scores = np.sort(distances, axis=1)[:, 1 : neighbours + 1].sum(axis=1)
        chosen: Real = vectors[np.argsort(scores, kind="stable")[: self.keep]].mean(axis=0)
        return chosen


def _trimmed_mean(vectors: Real, cut: int) -> Real:
    kept = slice(cut, len(vectors) - cut)
    if len(vectors) > _SORTING_NETWORK_ROWS:
        by_coordinate = vectors.T.copy()
        by_coordinate.sort(axis=1)
        return np.asarray(by_coordinate[:, kept].mean(axis=1))
    rows, spare = list(vectors.copy()), np.empty_like(vectors[0])
    for low, high in _merge_exchange(len(rows)):
        np.minimum(rows[low], rows[high], out=spare)
        np.maximum(rows[low], rows[high], out=rows[high])
        rows[low], spare = spare, rows[low]
    return np.asarray(np.mean(rows[kept], axis=0))


@cache
def _merge_exchange(count: int) -> list[tuple[int, int]]:
    """The pairs that Batcher's network compares. It sorts all coordinates at once."""
    pairs: list[tuple[int, int]] = []
    spans = [2**power for power in reversed(range((count - 1).bit_length()))]
    for span in spans:
        passes = [(span, 0)] + [(wider - span, span) for wider in spans if wider > span]
        for gap, bit in passes:
            pairs += [(i, i + gap) for i in range(count - gap) if i & span == bit]
    return pairs
