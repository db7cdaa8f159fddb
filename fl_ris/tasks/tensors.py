"""A tensor's content, for checksums and comparisons."""

from typing import Any

import torch


def bytes_of(tensor: torch.Tensor) -> Any:
    """As a flat NumPy array, for any type of tensor, and without a copy where it can be."""
    flat = tensor.detach().to_dense().resolve_conj().flatten().contiguous()
    return flat.view(torch.uint8).numpy(force=True)
