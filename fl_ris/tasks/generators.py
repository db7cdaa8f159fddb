"""The global random generators of torch, NumPy and Python, from which users' code draws."""

# ruff: noqa: NPY002
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fl_ris.randomness import torch_seed


@dataclass(frozen=True)
class Generators:
    """Their states at one moment."""

    of_torch: torch.Tensor
    of_cuda: list[torch.Tensor]
    of_numpy: Any
    of_python: Any

    @classmethod
    def now(cls) -> "Generators":
        of_cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return cls(torch.get_rng_state(), of_cuda, np.random.get_state(), random.getstate())

    def have_moved(self) -> bool:
        """Whether anything has been drawn since."""
        now = self.now()
        tensors = zip([self.of_torch, *self.of_cuda], [now.of_torch, *now.of_cuda], strict=False)
        return not (
            all(torch.equal(*pair) for pair in tensors)
            and all(map(np.array_equal, self.of_numpy, now.of_numpy))
            and self.of_python == now.of_python
        )

    def restore(self) -> None:
        torch.set_rng_state(self.of_torch)
        torch.cuda.set_rng_state_all(self.of_cuda)
        np.random.set_state(self.of_numpy)
        random.setstate(self.of_python)


def reseed(seed: int, purpose: str, *key: int) -> None:
    value = torch_seed(seed, purpose, *key)
    torch.default_generator.manual_seed(value)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(value)
    np.random.seed(value >> 32)  # torch takes the other half, so the two draw apart
    random.seed(value)


@contextmanager
def kept_generators() -> Iterator[Generators]:
    """Put the generators back afterwards."""
    before = Generators.now()
    try:
        yield before
    finally:
        before.restore()


@contextmanager
def seeded(seed: int, purpose: str, *key: int) -> Iterator[None]:
    with kept_generators():
        reseed(seed, purpose, *key)
        yield
