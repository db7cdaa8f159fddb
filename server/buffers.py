"""The mean of the devices' buffers, which reach the server without error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_ris.arrays import Real
from fl_ris.messages.protocol import Reply
from fl_ris.tasks.layout import Arrays


def are_sound(reply: Reply, before: Arrays) -> Any:
    """For each device, whether all that was finite still is. A mask may well hold -inf."""
    sound = np.ones(len(reply.devices), bool)
    for name, rows in reply.buffers.items():
        spoilt = ~np.isfinite(rows) & np.isfinite(before[name])
        sound &= ~spoilt.reshape(len(rows), -1).any(axis=1)
    return sound


def joined(parts: Sequence[Arrays], counts: Sequence[int], before: Arrays) -> dict[str, Any]:
    """Several nodes' rows of each buffer that any of them changed."""

    def rows(name: str, part: Arrays, count: int) -> Any:
        return part.get(name, np.broadcast_to(before[name], (count, *before[name].shape)))

    return {
        name: np.concatenate([rows(name, *node) for node in zip(parts, counts, strict=True)])
        for name in before
        if any(name in part for part in parts)
    }


def mean(rows: Any, weights: Real) -> Any:
    """Where all devices agree, their value is kept exactly. Whole numbers stay whole."""
    first = rows[0]
    if rows.dtype.kind in "fc":
        with np.errstate(invalid="ignore"):
            averaged = np.tensordot(weights, rows, axes=1)
        return np.where((rows == first).all(axis=0), first, averaged).astype(rows.dtype)
    offsets = rows.astype(np.int64) - first.astype(np.int64)  # exact, however large the numbers
    shift = np.rint(np.tensordot(weights, offsets, axes=1)).astype(np.int64)
    return np.asarray(first.astype(np.int64) + shift).astype(rows.dtype)
