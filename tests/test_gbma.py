"""The GBMA paper: moments, bounds, and the tasks."""

from math import inf, pi, sin, sqrt

import numpy as np
import pytest
from scipy import stats
from support import assert_mean, flat, play, random_updates, scene, train

from fl_ris import InputError, Settings, sweep
from fl_ris.tasks.regression import SyntheticRidge, read_songs
from fl_ris.theory import gbma

RICE = stats.rice(sqrt(2 * 4), scale=sqrt(1 / 10))  # factor 4, unit power
GAINS = {
    "rayleigh": ({}, sqrt(pi) / 2, 1.0),
    "rician": ({"rician_factor": 4}, RICE.mean(), 1.0),
    "equal": ({"gains": "equal"}, 1.0, 1.0),
    "phase error": ({"device_phase_error_rad": 1}, sqrt(pi) / 2 * sin(1), (1 + sin(2) / 2) / 2),
}


@pytest.mark.parametrize("scheme", ["gbma", "fdm"])
@pytest.mark.parametrize("gains", GAINS)
def test_v_has_the_moments_of_31_and_34(scheme, gains):
    values, mean, power = GAINS[gains]
    nodes, dimension, energy = 5, 6, 0.5
    aggregator, updates = (
        scene(scheme=scheme, node_energy=energy, noise_std=0.8, **values),
        random_updates(nodes, dimension),
    )
    estimates = [play(aggregator, updates, round) for round in range(3000)]
    v = np.array([estimate.estimate for estimate in estimates])
    noise = dimension * 0.8**2 / (energy * nodes ** (2 if scheme == "gbma" else 1))
    fading = (power - mean**2) / nodes**2 * np.sum(updates.norms**2)

    assert_mean(v, mean * updates.mean, detects=0.15)
    assert_mean(np.sum(v**2, axis=1), mean**2 * updates.mean_norm**2 + fading + noise, detects=0.1)
    assert_mean(
        np.sum((v - updates.mean) ** 2, axis=1), estimates[0].reception.theory.total, detects=0.1
    )
    assert estimates[0].reception.channel_uses == dimension * (1 if scheme == "gbma" else nodes)
    assert estimates[0].reception.energy_mj * 1e6 == pytest.approx(
        energy * np.sum(updates.norms**2)
    )


def test_gain_moments_and_energy_laws():
    assert gbma.gain(4) == pytest.approx((RICE.mean(), RICE.var()))
    assert gbma.gain(inf) == (1, 0)
    assert gbma.node_energy(100, 0.5) == pytest.approx(1e-3)
    assert gbma.total_energy(100, 0.5) == pytest.approx(0.1)
    assert gbma.noise_power(10, 4, 0.5, 2) == pytest.approx(4 * 4 / (0.5 * 100))


def test_the_constants_of_a_problem_worked_by_hand():
    # H = diag(1/2, 2) + 1/2, and θ* = H⁻¹ (1, 5) = (1, 2). Nodes' optima: (4/3, 0), (0, 20/9).
    problem = gbma.ridge_problem(np.array([[1.0, 0], [0, 2]]), np.array([2.0, 5]), 0.5)
    assert (problem.convexity, problem.smoothness, problem.node_smoothness) == (1, 2.5, 4.5)
    np.testing.assert_allclose(problem.optimum, [1, 2])
    assert problem.spread == pytest.approx(sqrt(1 / 9 + 4))
    assert problem.gap(np.zeros(2)) == pytest.approx((1 + 2.5 * 4) / 2)

    gain, delta = gbma.Gain(0.9, 0.2), problem.spread
    limit = 2 * 0.9 * 2.5 * 2 / (0.2 * 4.5**2 * (1 + 2 * delta) * 3.5)
    assert gbma.strongly_convex_step_limit(problem, gain) == pytest.approx(limit)
    c = 1 - 2 * 0.05 * 0.9 * 2.5 / 3.5 + 0.05**2 * 0.2 * 4.5**2 * (1 + 2 * delta) / 2
    bound = 1.25 * (c**7 * 9 + 0.05**2 / (1 - c) * (0.2 * delta * 4.5**2 * (2 + delta) / 2 + 0.3))
    assert gbma.strongly_convex_bound(problem, gain, 0.05, 0.3, 3, 7) == pytest.approx(bound)
    assert gbma.convex_bound(problem, gain, 0.1, 0.3, 3, 7, 5) == pytest.approx(
        9 / (2 * 0.1 * 0.9 * 7) + 0.1 / 0.9 * (5 * 0.2 / 2 + 0.3)
    )
    with pytest.raises(ValueError, match="needs a step below"):
        gbma.strongly_convex_bound(problem, gain, limit, 0.3, 3, 7)


def descents(regularisation, nodes, features, step_of, rounds=120):
    """Twelve descents on one problem through the aggregator: θ_1..θ_k, and the mean ‖∇f_n‖²."""
    from fl_ris.radio.updates import Updates

    task = SyntheticRidge(features=features, regularisation=regularisation)
    rows = task.deal(Settings(task="ridge", devices=nodes)).train
    x, y, problem = rows.inputs.double().numpy(), rows.targets.double().numpy(), task.problem(rows)
    step, paths, powers = step_of(problem), np.zeros((12, rounds + 1, features)), []
    for seed, path in enumerate(paths):
        aggregator = scene(scheme="gbma", devices=nodes, energy_exponent=1, seed=seed)
        for k in range(rounds):
            updates = Updates.of((x @ path[k] - y)[:, None] * x + regularisation * path[k])
            powers.append(np.mean(updates.norms**2))
            path[k + 1] = path[k] - step * play(aggregator, updates, k).estimate
    noise = gbma.noise_power(nodes, features, 1 / nodes)
    return (
        problem,
        paths[:, 1:],
        (step, noise, np.linalg.norm(problem.optimum), np.arange(1, rounds + 1)),
        max(powers),
    )


def test_the_mean_error_stays_under_the_strongly_convex_bound():
    problem, paths, terms, _ = descents(
        0.5, 200, 2, lambda p: gbma.strongly_convex_step_limit(p, gbma.gain()) / 2
    )
    error = np.mean([[problem.gap(theta) for theta in path] for path in paths], axis=0)
    bound = gbma.strongly_convex_bound(problem, gbma.gain(), *terms)
    assert (error <= bound).all()
    assert error[-1] < error[0] / 2


def test_the_mean_error_stays_under_the_convex_bound():
    problem, paths, terms, power = descents(
        0.0, 10, 20, lambda p: gbma.convex_step_limit(p, gbma.gain())
    )
    assert problem.convexity < 1e-9
    averaged = paths.cumsum(axis=1) / terms[-1][:, None]
    error = np.mean([[problem.gap(theta) for theta in path] for path in averaged], axis=0)
    assert (error <= gbma.convex_bound(problem, gbma.gain(), *terms, power)).all()
    assert error[-1] < error[0] / 10


def test_equal_gains_and_no_noise_are_plain_gradient_descent():
    values = {"task": "ridge(features=7)", "devices": 30}
    result = train(scheme="gbma", gains="equal", noise_std=0, rounds=40, **values)
    rows = SyntheticRidge(features=7).deal(Settings(**values)).train
    x, y, theta = rows.inputs.double().numpy(), rows.targets.double().numpy(), np.zeros(7)
    for _ in range(40):
        theta -= 0.05 * (x.T @ (x @ theta - y) / 30 + 0.5 * theta)

    def loss(theta):
        return np.mean((x @ theta - y) ** 2) / 2 + theta @ theta / 4

    np.testing.assert_allclose(flat(result.model), theta, rtol=1e-4)
    optimum = np.linalg.solve(x.T @ x / 30 + np.eye(7) / 2, x.T @ y / 30)
    assert result.summary["optimality_gap"] == pytest.approx(loss(theta) - loss(optimum), rel=1e-3)
    assert result.metrics["train_loss"][0] == pytest.approx(loss(0 * theta), rel=1e-5)


def test_on_the_songs_the_gap_falls_with_n_while_fdms_does_not(real_data):
    table = sweep(
        task="songs",
        scheme=["gbma", "fdm"],
        devices=[100, 500, 1000],
        energy_exponent=0.5,
        engine="local",
        eval_every=300,
        data_dir=real_data,
    )
    gaps = table.pivot(index="devices", columns="scheme", values="optimality_gap")
    assert gaps["gbma"].is_monotonic_decreasing
    assert gaps["fdm"].is_monotonic_increasing


def test_localization_ends_within_a_metre():
    table = sweep(task="localization", scheme="gbma", seed=range(5), engine="local", eval_every=300)
    assert table["position_error_m"].median() < 1


@pytest.mark.parametrize("scheme", ["I", "II", "aligned"])
@pytest.mark.parametrize(
    ("task", "score", "below"),
    [("ridge", "optimality_gap", 2), ("localization", "position_error_m", 3)],
)
def test_ris_schemes_solve_gbmas_tasks(scheme, task, score, below):
    assert train(task=task, scheme=scheme, rounds=100, eval_every=100).summary[score] < below


def test_the_songs_defaults_work_for_ris_schemes_and_a_sweep_shows_their_step(real_data):
    table = sweep(task="songs", scheme=["gbma", "I", "II"], engine="local", data_dir=real_data)
    assert table["learning_rate"].tolist() == [0.05, 0.01, 0.01]
    assert table["optimality_gap"].lt(1).all()


def test_gbma_learns_images():
    assert train(scheme="gbma", rounds=200, eval_every=200).summary["test_accuracy"] > 0.7


def song_lines(count=6):
    rng = np.random.default_rng(0)
    return [
        ",".join([str(1990 + n), *(f"{v:.5f}" for v in rng.normal(size=90))]) for n in range(count)
    ]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda line: line.rsplit(",", 3)[0], "line 4: expected a year and 90 features, found 88"),
        (lambda line: line + ",1.5", "line 4: expected a year and 90 features, found 92"),
        (lambda line: line.replace("1993", "MCM"), "line 4: 'MCM' in column 1"),
        (lambda line: line.replace("1993", "nan"), "line 4: 'nan' in column 1"),
    ],
)
def test_a_bad_song_is_refused_with_its_line(tmp_path, damage, message):
    lines = song_lines()
    lines[3] = damage(lines[3])
    (tmp_path / "YearPredictionMSD.txt").write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        train(task="songs", devices=3, data_dir=tmp_path)


def test_more_nodes_than_songs_is_refused_with_both_counts(tmp_path):
    (tmp_path / "YearPredictionMSD.txt").write_text("\n".join(song_lines()))
    with pytest.raises(InputError, match=r"500 devices.*6 rows"):
        train(task="songs", data_dir=tmp_path)


def test_songs_from_a_spreadsheet_read_like_clean_ones(tmp_path):
    clean, saved = tmp_path / "clean.txt", tmp_path / "saved.txt"
    clean.write_text("\n".join(song_lines()))
    header = ";".join(["Year", *(f"timbre{n}" for n in range(90))])
    lines = [line.replace(",", ";").replace(".", ",") for line in song_lines()]
    saved.write_bytes("\r\n".join(["My songs", header, "", *lines, ""]).encode("utf-8-sig"))
    np.testing.assert_array_equal(read_songs(saved), read_songs(clean))
