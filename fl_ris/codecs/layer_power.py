"""The codec behind the setting `power_sharing`."""

from typing import Any, ClassVar

import numpy as np

from fl_ris.arrays import Real, ratio, row_norms
from fl_ris.codecs.base import Codec, CodecContext, Encoded
from fl_ris.radio.updates import Updates


class LayerPower(Codec):
    """Devices divide layer l by s_l, and the server multiplies by it again.

    The noise in ĝ grows as Σ D_l s_l² · Σ E_l / s_l², where D_l is the layer's length and E_l its
    energy, counted most for the weakest devices. That is least at s_l⁴ ∝ E_l / D_l.
    """

    unbiased: ClassVar[bool] = True

    reach: Any  # α_k of all the devices

    def encode(self, updates: Updates, context: CodecContext) -> Encoded:
        layers = np.split(updates.vectors, np.cumsum(updates.layers)[:-1], axis=1)
        burden = (updates.weights / self.reach[updates.devices]) ** 2
        energies = np.array([burden @ row_norms(layer) ** 2 for layer in layers])  # E_l
        scales = ratio(energies, np.array(updates.layers)) ** 0.25  # s_l
        scales *= np.sqrt(ratio(ratio(energies, scales**2).sum(), energies.sum()))  # keeps Σ E_l
        dtype = updates.vectors.dtype
        symbols = updates.vectors * ratio(1, scales).astype(dtype).repeat(updates.layers)
        return Encoded(symbols, side_information=scales.astype(dtype).repeat(updates.layers))

    def decode(self, received: Real, context: CodecContext) -> Real:
        return received * context.side_information
