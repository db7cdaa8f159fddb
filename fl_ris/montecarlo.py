"""The error of an aggregator on fixed updates, over many draws of the channels and the noise.

Every trial draws each element's channel and runs the code that training runs. Only the last step
is short: a trial's error lies in the span of the signals, so it is measured in a basis of that
span, and the noise outside it enters through its squared norm.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fl_ris.aggregators import Aggregator, AirAggregator
from fl_ris.aggregators.air import Broadcast
from fl_ris.arrays import Real, ratio, row_norms
from fl_ris.machine import (
    default_threads,
    in_threads,
    numeric_libraries_on_one_thread,
    require_memory,
    reusing_freed_memory,
)
from fl_ris.randomness import Draws
from fl_ris.theory.error import ErrorParts
from fl_ris.updates import Updates

_CHANNELS_PER_CHUNK = 2**19
_BYTES_PER_CHUNK = 2**30
_CHUNKS_IN_FLIGHT = 64
_MAX_DIGITAL_TRIALS = 16  # only the attack can vary


def is_biased(bias: Any, stderr: Any) -> Any:
    """Beyond sampling error: for a squared bias, this is about five standard errors of the mean."""
    return (bias > 2.5 * stderr) & (bias > 1e-10)


@dataclass(frozen=True)
class Measurement:
    """Everything but the powers is normalised by ‖g‖², and is NaN if that is zero."""

    nmse: float
    nmse_stderr: float
    bias: float  # ‖E ĝ - g‖², estimated without bias, so it can come out below zero
    bias_stderr: float
    simulated: ErrorParts | None = None  # the parts add up to the NMSE only if uncorrelated
    theory: ErrorParts | None = None
    departures: tuple[str, ...] = ()  # the settings that rule the closed form out
    peak_power: float = math.nan  # the largest p_k ‖g_k‖² / P_k of any device and trial
    mean_power: float = math.nan  # the largest mean of that over the trials
    mean_power_stderr: float = math.nan

    @property
    def is_biased(self) -> bool:
        return bool(is_biased(self.bias, self.bias_stderr))

    def row(self) -> dict[str, float]:
        """The columns of mse.csv."""
        nothing = ErrorParts(math.nan, math.nan, math.nan)
        theory, simulated = self.theory or nothing, self.simulated or nothing
        return {
            "nmse": self.nmse,
            "nmse_stderr": self.nmse_stderr,
            "nmse_theory": theory.total,
            **theory._asdict(),
            **{f"simulated_{name}": value for name, value in simulated._asdict().items()},
            "bias": self.bias,
            "bias_stderr": self.bias_stderr,
        }


def measure(aggregator: Aggregator, updates: Updates, trials: int) -> Measurement:
    """Simulate at least two trials. The result does not depend on the number of threads."""
    with numeric_libraries_on_one_thread(), reusing_freed_memory():
        if isinstance(aggregator, AirAggregator):
            return _measure_air(aggregator, updates, trials)
        rounds = range(1, 1 + min(trials, _MAX_DIGITAL_TRIALS))
        estimates = np.stack([aggregator(updates, round).vector for round in rounds])
        errors = _coordinates(estimates - updates.mean)
        sums = _sums(errors, row_norms(errors) ** 2)
        return Measurement(*_statistics(sums, len(rounds), updates.mean_norm**2))


def _coordinates(rows: Real) -> Real:
    """Rows with the same inner products, in no more dimensions than there are rows."""
    rows = rows.astype(np.float64)
    if len(rows) >= rows.shape[1]:
        return rows
    norms = row_norms(rows)
    inverse = ratio(1, norms)
    values, vectors = np.linalg.eigh(rows @ rows.T * np.outer(inverse, inverse))
    coordinates: Real = norms[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return coordinates


def _sums(errors: Real, squares: Real) -> dict[str, Any]:
    """Sums over trials of the errors without noise, and of the squared errors with it."""
    return {
        "error": errors.sum(axis=0),
        "outer": errors.T @ errors,
        "square": squares.sum(),
        "fourth": squares @ squares,
    }


def _mean_and_stderr(total: Any, total_of_squares: Any, trials: int) -> tuple[Any, Any]:
    mean = total / trials
    return mean, np.sqrt(np.maximum(total_of_squares / trials - mean**2, 0) / (trials - 1))


def _statistics(
    sums: dict[str, Any], trials: int, power: float
) -> tuple[float, float, float, float]:
    mse, mse_stderr = _mean_and_stderr(sums["square"], sums["fourth"], trials)
    mean = sums["error"] / trials
    spread = (sums["outer"] / trials - np.outer(mean, mean)) / (trials - 1)  # of `mean`
    bias = mean @ mean - np.trace(spread)
    bias_stderr = math.sqrt(max(4 * mean @ spread @ mean + 2 * np.sum(spread**2), 0))
    scale = 1 / power if power else math.nan
    return float(mse * scale), float(mse_stderr * scale), float(bias * scale), bias_stderr * scale


class _Span:
    """The signals' coordinates, layer by layer if the layers are scaled apart."""

    def __init__(self, broadcast: Broadcast) -> None:
        updates, scales = broadcast.updates, broadcast.layer_scales
        self.lengths = np.array([updates.vectors.shape[1]] if scales is None else updates.layers)
        self.scales = np.ones(1) if scales is None else scales
        rows = np.concatenate([updates.vectors, broadcast.signals])
        parts = np.split(rows, np.cumsum(self.lengths)[:-1], axis=1)
        blocks = [s * _coordinates(part) for s, part in zip(self.scales, parts, strict=True)]
        self.starts = np.cumsum([0] + [block.shape[1] for block in blocks[:-1]])
        self.devices, self.interferers = np.split(np.hstack(blocks), [len(updates.vectors)])

    def with_noise(self, errors: Real, noise_std: Real, draws: Draws) -> tuple[Real, Real]:
        """‖e + z‖² and ‖z‖² for white z: one normal along e, and a χ² across it."""
        rng, std = draws.stream("noise"), noise_std[:, None] * self.scales
        along = std * rng.standard_normal(std.shape)
        across = std**2 * rng.gamma((self.lengths - 1) / 2, 2, std.shape)
        sizes = np.sqrt(np.add.reduceat(errors**2, self.starts, axis=1))
        return ((sizes + along) ** 2 + across).sum(axis=1), (along**2 + across).sum(axis=1)


def _measure_air(aggregator: AirAggregator, updates: Updates, trials: int) -> Measurement:
    settings, broadcast = aggregator.settings, aggregator.broadcast(updates, round=1)
    span, link = _Span(broadcast), broadcast.link
    senders = len(aggregator.placement.devices) + len(aggregator.placement.interferers)
    chunk = min(max(_CHANNELS_PER_CHUNK // (senders * link.elements), 1), 1024)
    design_bytes = aggregator.scheme.memory_bytes(len(updates.devices))
    chunk = min(chunk, max(_BYTES_PER_CHUNK // max(design_bytes, 1), 1))
    threads = 1 if design_bytes > _BYTES_PER_CHUNK else settings.threads or default_threads()
    rank = span.devices.shape[1]
    require_memory(
        8 * rank**2 * (threads + 4),
        f"the bias of devices = {len(updates.devices):,} with {link.dimension:,} parameters",
    )

    def simulate(start: int) -> tuple[dict[str, Any], float]:
        draws = Draws(settings.seed, start + 1, min(chunk, trials - start))
        received = aggregator.receive(broadcast, draws)
        computation = (received.devices - link.weights) @ span.devices
        interference = broadcast.signal_weights(received.interferers) @ span.interferers
        errors = computation + interference
        squares, noise = span.with_noise(errors, received.noise_std, draws)
        power = received.power_mw / link.power_mw
        parts = np.array([np.sum(computation**2), np.sum(interference**2), noise.sum()])
        extra = {"parts": parts, "power": power.sum(axis=0), "power²": np.sum(power**2, axis=0)}
        return _sums(errors, squares) | extra, float(power.max())

    totals: dict[str, Any] = {}
    peak, starts = 0.0, range(0, trials, chunk)
    for first in range(0, len(starts), _CHUNKS_IN_FLIGHT):
        batch = starts[first : first + _CHUNKS_IN_FLIGHT]
        for sums, highest in in_threads(simulate, batch, threads):
            totals = {name: totals.get(name, 0) + value for name, value in sums.items()}
            peak = max(peak, highest)

    power, theory = updates.mean_norm**2, aggregator.theory(broadcast)
    mean_power, mean_power_stderr = _mean_and_stderr(totals["power"], totals["power²"], trials)
    return Measurement(
        *_statistics(totals, trials, power),
        simulated=ErrorParts(*totals["parts"] / trials).over(power),
        theory=theory and theory.over(power),
        departures=tuple(aggregator.departures(broadcast)),
        peak_power=peak,
        mean_power=float(mean_power.max()),
        mean_power_stderr=float(mean_power_stderr[mean_power.argmax()]),
    )
