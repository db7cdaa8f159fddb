"""What is known of the devices' channels."""

import math
from dataclasses import replace

from fl_ris.radio.fading import Paths
from fl_ris.randomness import Draws, complex_normal


def estimate(paths: Paths, error: float, draws: Draws) -> Paths:
    """ĥ_r = √(1-e) h_r + √e w, with w ~ CN(0, 1) and e = `error`."""
    if not error:
        return paths
    w = complex_normal(draws.stream("estimation"), paths.senders.shape)
    return replace(paths, senders=math.sqrt(1 - error) * paths.senders + math.sqrt(error) * w)
