"""Large-scale fading, as amplitudes in float64."""

import numpy as np

from fl_ris.arrays import Real, from_db
from fl_ris.radio.placement import MIN_DISTANCE_M, Senders, reads_of_positions
from fl_ris.settings import Setup

READ_BY_BOTH = {"server_distance_m", "reference_loss_db", "shadowing_db"}


def through_ris(senders: Senders, settings: Setup) -> Real:
    """β = (d_server · d_sender)^(-exponent/2), with the reference loss on both hops."""
    product = settings.server_distance_m * senders.distance_m
    loss = product ** (settings.path_loss_exponent / 2) * from_db(settings.reference_loss_db)
    return senders.shadowing / loss


def straight(senders: Senders, settings: Setup) -> Real:
    """β = d^(-exponent/2) over the straight line to the server."""
    distance = np.maximum(np.abs(senders.position_m - settings.server_distance_m), MIN_DISTANCE_M)
    loss = distance ** (settings.direct_exponent / 2) * from_db(settings.reference_loss_db) ** 0.5
    return senders.shadowing / loss


def reads_of_straight(settings: Setup) -> set[str]:
    return reads_of_positions(settings, uses_angles=True) | READ_BY_BOTH | {"direct_exponent"}
