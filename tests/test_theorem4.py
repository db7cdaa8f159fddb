"""The erratum, and the corrected bound on a problem whose constants are known."""

from math import pi, sqrt

import numpy as np
import pytest
from support import STANDARD_ERRORS, link_of, play, scene, train

from fl_ris.analysis.montecarlo import measure
from fl_ris.radio.updates import Updates
from fl_ris.theory import ris


def test_the_papers_66_is_no_upper_bound_and_the_corrected_form_is():
    devices, elements = 20, 256
    updates = Updates.of(np.eye(devices))  # ‖∇F_k‖ = 1 and ‖∇F‖² = 1/K, so ξ² = K
    found = measure(
        scene(devices=devices, elements=elements, interferers=0, power_dbm=100), updates, 4000
    )
    error, margin = found.nmse / devices, STANDARD_ERRORS * found.nmse_stderr / devices
    papers = (16 - pi**2) * devices / (pi**2 * elements) / devices
    corrected = (
        ris.convergence_scale(np.ones(devices), elements, 1.0, sqrt(devices)) - 1
    ) / devices

    assert papers == pytest.approx(0.00243, abs=1e-5)
    assert corrected == pytest.approx(0.00313, abs=1e-5)
    assert papers + margin < error < corrected + margin


def test_the_constants_equal_the_papers_23_where_it_is_right():
    alpha, k, n = np.array([1.0, 2.0, 5.0]), 3, 64
    spread = sum(alpha**2) * sum(alpha**-2)
    assert ris.convergence_scale(np.ones(3), n, 2, 1) == pytest.approx(
        ((16 - pi**2) / (pi**2 * n) + 1) * 2
    )
    assert ris.convergence_scale(alpha, n, 2, 1) == pytest.approx(
        ((8 / k**2 * spread + 8 - pi**2) / (pi**2 * n) + 1) * 2
    )
    assert ris.convergence_offset(np.ones(3), n, 2, 0.5, 0.1) == pytest.approx(
        ((8 * (k + 1) + pi**2 * (n - 1)) / (pi**2 * n * k) * 0.25 + 0.1) * 2
    )
    assert ris.convergence_offset(alpha, n, 2, 0.5, 0.1) == pytest.approx(
        ((8 / k * spread + 8 + pi**2 * (n - 1)) / (pi**2 * n * k) * 0.25 + 0.1) * 2
    )


@pytest.mark.parametrize("scheme", ["I", "II"])
@pytest.mark.parametrize(("start", "slack"), [(1.0, 20), (0.0, 6)])
def test_the_corrected_bound_holds(scheme, start, slack):
    """F_k = w_k²/2 on K coordinates: L = 1, and ξ = K as ∇F = w/K. Gradient noise has χ = 0.3."""
    devices, rounds, chi, bound_g, means, bounds = 2, 100, 0.3, 2.5, [], []
    for seed in range(12):
        aggregator = scene(
            scheme=scheme,
            seed=seed,
            devices=devices,
            gradient_bound=bound_g,
            device_distances=[100, 200],
            interferer_distances=[300] * 3,
        )
        rng, w = np.random.default_rng(seed), np.full(devices, start)
        units = Updates.of(np.eye(devices))
        amplitudes = aggregator.uplink.scheme.amplitudes(link_of(aggregator, units))
        outside = play(aggregator, units).reception.theory
        scale = ris.convergence_scale(amplitudes, 32, smoothness=1, dissimilarity=devices)
        offset = ris.convergence_offset(
            amplitudes, 32, 1, chi, outside.interference + outside.noise
        )
        bounds.append(ris.convergence_bound(scale, offset, w @ w / (2 * devices), rounds))
        for round in range(rounds):
            means.append(w @ w / devices**2)
            noise = rng.normal(size=(devices, devices)) * chi / sqrt(devices)
            estimate = play(aggregator, Updates.of(np.diag(w) + noise), round)
            assert estimate.metrics()["clipped_share"] == 0
            w = w - ris.step_size(scale, rounds) * estimate.estimate
    assert bounds[0] / slack < np.mean(means) <= bounds[0]


def test_training_can_take_theorem_4s_step():
    result = train(rounds=4, schedule="theorem4", smoothness=30, dissimilarity=2)
    scale = 30 * (1 + (8 * 4 + 8 - pi**2) / (pi**2 * 256))
    np.testing.assert_allclose(result.metrics["learning_rate"], 1 / (scale * 2), rtol=1e-6)
