"""Codecs, selections, and the state and metrics of a round's parts."""

import json
import multiprocessing
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from flwr.app import ArrayRecord
from pydantic import PrivateAttr
from support import (
    BLOBS,
    EXAMPLES,
    ROOT,
    STANDARD_ERRORS,
    assert_mean,
    begin,
    distance,
    flat,
    play,
    random_updates,
    rows_written,
    scene,
    train,
    wait_until,
)

import fl_ris
from fl_ris.analysis.montecarlo import measure
from fl_ris.analysis.whole_rounds import measure_whole_rounds
from fl_ris.radio.updates import Updates
from fl_ris.randomness import Draws
from fl_ris.schemes.statistical import SchemeII
from fl_ris.settings.names import chain
from fl_ris.tasks.learner import Learner

MY_CODEC = f"{EXAMPLES}/my_codec.py:ErrorFeedback(share=0.2)"
MY_SELECTION = f"{EXAMPLES}/my_selection.py:Patient"
MINE = {
    "task": BLOBS,
    "scheme": "II",
    "codec": MY_CODEC,
    "selection": MY_SELECTION,
    "participation": 0.5,
}


@pytest.mark.parametrize("codec", ["top-k(share=0.25)", MY_CODEC])
def test_top_k_as_worked_by_hand_with_a_device_left_out(codec):
    aggregator = scene(scheme="ideal", devices=2, codec=codec)
    both = Updates.of(np.array([[3.0, -2, 1, 0], [0, 1, 0, -1.5]]))
    first = play(aggregator, both)
    second = play(aggregator, both.of_only(np.array([0])), 2, first.state)
    third = play(aggregator, both, 3, second.state)
    assert first.estimate.tolist() == [1.5, 0, 0, -0.75]
    assert second.estimate.tolist() == [0, -4, 0, 0]
    assert third.sent.symbols.vectors.tolist() == [[6, 0, 0, 0], [0, 2, 0, 0]]
    # The uncoded mean is (1.5, -0.5, 0.5, -0.75).
    assert first.metrics()["nmse"] == pytest.approx(0.5 / (1.5**2 + 0.5 + 0.75**2))


def test_random_k_sends_each_entry_once_in_a_cycle_and_takes_k_symbols():
    aggregator, updates = scene(scheme="ideal", codec="random-k(share=0.25)"), random_updates(5)
    cycles = np.reshape([play(aggregator, updates, r).estimate for r in range(1, 9)], (2, 4, 40))
    np.testing.assert_allclose(cycles.mean(axis=1), [updates.mean] * 2)
    assert not np.array_equal(*cycles)
    metrics = play(scene(scheme="fdm", codec="random-k(share=0.25)"), updates).metrics()
    assert (metrics["symbols"], metrics["channel_uses"]) == (10, 5 * 10)


def test_random_k_is_unbiased_and_adds_its_known_error_where_k_does_not_divide_d():
    found = measure(scene(scheme="ideal", codec="random-k(share=0.3)"), random_updates(5), 3000)
    assert abs(found.nmse - (40 / 12 - 1)) < STANDARD_ERRORS * found.nmse_stderr < 0.05
    assert not found.is_biased


def test_mse_measures_top_ks_loss_as_bias_and_withdraws_the_closed_form():
    updates = Updates.of(np.tile([3.0, 4.0], (5, 1)))
    found = measure(scene(scheme="II", codec="top-k(share=0.5)", power_dbm=40), updates, 1000)
    assert abs(found.bias - 9 / 25) < STANDARD_ERRORS * found.bias_stderr < 0.03
    assert (found.theory, found.departures) == (None, ("codec",))


def test_a_digital_link_pays_for_the_entries_that_a_codec_leaves():
    outcome = play(
        scene(scheme="median", interferers=0, codec="top-k(share=0.1)"), random_updates(5)
    )
    assert outcome.reception.channel_uses == 5 * 4 * (32 + 6) / 2
    dense, short = (
        play(scene(scheme="median", interferers=0, codec=codec), random_updates(5)).reception
        for codec in ("none", "random-k(share=0.1)")
    )
    assert short.energy_mj == pytest.approx(dense.energy_mj / 10)


def test_codecs_run_in_the_devices_order_and_the_attack_sees_what_is_sent():
    aggregator = scene(codec="random-k(share=0.5)+top-k(share=0.1)", power_sharing="layers")
    outcome = play(aggregator, replace(random_updates(5), layers=(30, 10)))
    symbols = outcome.sent.symbols
    assert (symbols.vectors.shape, np.count_nonzero(symbols.vectors)) == ((5, 20), 5 * 2)
    assert (len(symbols.layers), np.count_nonzero(outcome.estimate)) == (2, 20)
    signals = aggregator.uplink.attack_signals(outcome.sent, Draws(0, 1))
    np.testing.assert_allclose(signals, [-symbols.mean / symbols.mean_norm])
    assert chain("c++/a.py:A(x=1e+3) + top-k") == ["c++/a.py:A(x=1e+3)", "top-k"]


def test_a_codec_leaves_a_layer_that_never_moves_exact():
    run = fl_ris.Settings(
        task="test_models:Built(blocks=no_grad)", scheme="II", codec="top-k(share=0.5)"
    )
    model, start = train(**run.given(), power_dbm=30).model, Learner(run).model
    assert distance(model[1], start[1]) == 0 < distance(model[0], start[0])


@pytest.mark.parametrize("values", [{"scheme": "I"}, {"scheme": "II", "estimation_error": 0.3}])
def test_whole_rounds_and_the_short_monte_carlo_agree(values):
    aggregator, updates = scene(**values, power_dbm=10), random_updates(5)
    long, short = (
        measure_whole_rounds(aggregator, updates, 3000),
        measure(aggregator, updates, 3000),
    )
    for name in ("nmse", "bias"):
        spread = np.hypot(*(getattr(found, f"{name}_stderr") for found in (long, short)))
        assert abs(getattr(long, name) - getattr(short, name)) < STANDARD_ERRORS * spread
    assert long.is_biased == short.is_biased == ("estimation_error" in values)
    assert long.nmse_stderr == pytest.approx(short.nmse_stderr, rel=0.3)
    assert long.simulated.noise == pytest.approx(short.simulated.noise, rel=0.02)


def test_uniform_selection_keeps_the_closed_form_and_one_by_channel_withdraws_it():
    uniform, strongest = (
        measure(scene(scheme="II", participation=0.6, selection=name), random_updates(5), 2000)
        for name in ("uniform", "strongest")
    )
    assert abs(uniform.nmse - uniform.theory.total) < STANDARD_ERRORS * uniform.nmse_stderr
    assert uniform.nmse_stderr < 0.02 * uniform.nmse
    assert (strongest.theory, strongest.departures) == (None, ("selection",))


def test_strongest_goes_by_this_rounds_fading():
    """Of two Rayleigh channels with the mean powers a and b, the first wins a/(a+b) of the time."""
    values = {"devices": 2, "device_distances": [100, 50], "device_angles_deg": [0, 0]}
    aggregator = scene(
        scheme="inversion", selection="strongest", participation=0.5, direct_exponent=2, **values
    )
    chosen = np.array([begin(aggregator, r).devices[0] for r in range(3000)])
    assert_mean(chosen == 0, 100**-2 / (100**-2 + 150**-2), detects=0.1)


def test_the_records_count_who_really_sent(tmp_path):
    near = {"device_distances": [10, 300, 20, 300], "selection": "strongest", "participation": 0.5}
    for scheme in ("II", "ideal"):
        result = train(task=BLOBS, scheme=scheme, **near, out=tmp_path / scheme)
        assert result.device_shares.tolist() == [1, 0, 1, 0]
        assert result.summary["least_device_share"] == 0
    assert pd.read_csv(tmp_path / "II/devices.csv")["rounds"].tolist() == [5, 0, 5, 0]

    fading = train(task=BLOBS, scheme="inversion(threshold=0.7)", interferers=0, rounds=200)
    assert fading.metrics["devices"].eq(4).all()
    assert_mean(fading.metrics["senders"].to_numpy(), 4 * np.exp(-0.7), detects=0.3)
    assert fading.device_shares.sum() == pytest.approx(fading.metrics["senders"].mean())


class Counting(SchemeII):
    """A scheme that is biased, so that the header simulates it."""

    unbiased = False

    def design(self, link, csi):
        calls = link.state.get("calls", 0) + 1
        return replace(super().design(link, csi), state={"calls": calls}, metrics={"calls": calls})


class CountingInside(Counting):
    _calls: list = PrivateAttr(default_factory=list)

    def design(self, link, csi):
        self._calls.append(1)
        return replace(super().design(link, csi), metrics={"calls": len(self._calls)})


class Averaging(fl_ris.Codec):
    """The server keeps a moving mean."""

    def decode(self, received, context):
        mean = (context.state.get("mean", 0) + received) / 2
        return fl_ris.Decoded(mean, {"mean": mean})


def test_a_scheme_and_a_server_keep_state_and_the_forecast_works_on_a_copy(tmp_path):
    values = {"task": BLOBS, "scheme": "test_round:Counting", "codec": "test_round:Averaging"}
    train(**values, rounds=2, out=tmp_path)
    resumed = fl_ris.resume(tmp_path, rounds=5, nodes=3)
    assert resumed.metrics["calls"].tolist() == [1, 2, 3, 4, 5]
    assert resumed.summary["forecast"]["source"] == "simulation"
    assert distance(resumed.model, train(**values).model) < 1e-6
    inside = train(task=BLOBS, scheme="test_round:CountingInside")
    assert inside.metrics["calls"].tolist() == [1, 2, 3, 4, 5]


def test_the_examples_are_short_and_import_only_public_names():
    for name in ("my_codec.py", "my_selection.py"):
        text = (EXAMPLES / name).read_text()
        assert len(text.splitlines()) < 35
        assert re.findall(r"^(?:import|from) (\S+)", text, re.MULTILINE) == ["numpy", "fl_ris"]
        assert set(re.findall(r"fl_ris\.(\w+)", text)) <= set(fl_ris.__all__)


def test_the_examples_resume_bit_for_bit_after_kills_and_agree_on_ray(tmp_path):
    settings = fl_ris.Settings(**MINE, rounds=600, engine="local", checkpoint_every_s=0.01)
    whole, broken = fl_ris.train(settings, out=tmp_path / "whole"), tmp_path / "broken"
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["fl_ris.studies.running", "fl_ris.studies.resume"])
    for kill in range(3):
        start = (
            (fl_ris.resume, [broken], {}) if kill else (fl_ris.train, [settings], {"out": broken})
        )
        goal, process = rows_written(broken) + 60, forks.Process(None, start[0], None, *start[1:])
        process.start()
        wait_until(lambda goal=goal: rows_written(broken) >= goal)
        process.kill()
        process.join()
        assert process.exitcode == -9
    fl_ris.resume(broken)
    np.testing.assert_array_equal(flat(broken), flat(whole.model))
    for name in ("metrics.csv", "devices.csv"):
        assert (broken / name).read_bytes() == (whole.folder / name).read_bytes()
    assert whole.device_shares.min() > 0
    assert whole.metrics["memory_norm"].gt(0).all()
    assert (
        distance(train(**MINE, rounds=40, engine="ray").model, train(**MINE, rounds=40).model)
        < 1e-4
    )


@pytest.mark.usefixtures("unsaved_plots")
def test_the_examples_run_under_a_users_server_app_and_in_sweep_mse_and_check(cli):
    settings = fl_ris.Settings(**MINE, engine="local")
    model = Learner(settings).model
    with fl_ris.open_grid(settings) as grid:
        result = fl_ris.OverTheAirStrategy(settings, model).start(
            grid, ArrayRecord(model.state_dict()), 5
        )
    model.load_state_dict(result.arrays.to_torch_state_dict())
    assert distance(model, train(**MINE).model) == 0

    axes = MINE | {"codec": f"none,random-k+{MY_CODEC}", "selection": ["uniform", MY_SELECTION]}
    assert fl_ris.sweep(**axes, rounds=3, engine="local")["train_loss"].nunique() == 4
    errors = fl_ris.mse(**axes, trials=20, warmup_rounds=2)
    assert errors["nmse_theory"].notna().tolist() == [True, False, False, False]
    assert errors["codec"][2] == "random-k+my_codec.py:ErrorFeedback(share=0.2)"
    verdicts = [
        fl_ris.check_scheme(part, 1000) for part in (MY_CODEC, "random-k(share=0.5)", MY_SELECTION)
    ]
    assert [(v.ok, v.unbiased) for v in verdicts[:2]] == [(True, False), (True, True)]
    assert ["selected devices" in str(verdict) for verdict in verdicts] == [False, False, True]
    assert verdicts[2].measurement.departures == ("selection",)


class Boasting(fl_ris.Codec):
    unbiased = True

    def decode(self, received, context):
        return 0.9 * received


def test_check_finds_a_codec_that_is_not_as_unbiased_as_it_says():
    assert not fl_ris.check_scheme(Boasting, 2000).ok


def test_a_run_with_an_edited_codec_is_not_resumed(tmp_path):
    (file := tmp_path / "mine.py").write_text((EXAMPLES / "my_codec.py").read_text())
    train(task=BLOBS, codec=f"random-k(share=0.5)+{file}:ErrorFeedback", out=tmp_path / "run")
    file.write_text(file.read_text().replace("0.01", "0.5"))
    with pytest.raises(fl_ris.InputError, match=r"mine\.py changed"):
        fl_ris.resume(tmp_path / "run", rounds=9)


class Scheduled(fl_ris.Codec):
    """Sends all in round 1, and then differences, scaled by a table with a row for each round."""

    def encode(self, updates, context):
        if context.round == 1:
            return updates.vectors
        scales = np.linspace(1, 0.5, context.settings.rounds)
        return scales[context.round - 1] * (updates.vectors - context.state["last"])

    def decode(self, received, context):
        estimate = received + context.state.get("last", 0)
        return fl_ris.Decoded(estimate, {"last": estimate})


class ByRound(fl_ris.Selection):
    def select(self, candidates):
        return [(candidates.round - 1) % candidates.devices]


def test_every_trial_is_a_first_round():
    forecast = train(task=BLOBS, scheme="II", codec=Scheduled).summary["forecast"]
    assert forecast["source"] == "simulation"
    scheduled, plain = (
        measure_whole_rounds(scene(scheme="II", codec=codec), random_updates(5), 600)
        for codec in (Scheduled, "none")
    )
    assert scheduled.nmse == plain.nmse
    updates = Updates.of(np.array([[3.0, 4.0], [1.0, 1.0]]))
    aggregator = scene(scheme="ideal", devices=2, selection=ByRound, codec="top-k(share=0.5)")
    assert measure(aggregator, updates, 10).nmse == pytest.approx(9 / 25)


class Doubling(fl_ris.Codec):
    def encode(self, updates, context):
        gains = context.device_state.get("gain", np.ones(len(updates.devices)))
        return fl_ris.Encoded(gains[:, None] * updates.vectors, {"gain": 2 * gains})


def test_a_device_that_first_sends_late_starts_from_the_first_value():
    aggregator, both = scene(scheme="ideal", devices=2, codec=Doubling), Updates.of(np.ones((2, 1)))
    first = play(aggregator, both.of_only(np.array([0])))
    second = play(aggregator, both, 2, first.state)
    third = play(aggregator, both, 3, second.state)
    assert [o.sent.symbols.vectors.ravel().tolist() for o in (second, third)] == [[2, 1], [4, 2]]


def in_place(array):
    array += 1
    return array


class Meddling(fl_ris.Codec):
    array: str

    def encode(self, updates, context):
        if self.array != "received":
            in_place(getattr(updates, self.array))
        return updates.vectors

    def decode(self, received, context):
        return in_place(received) if self.array == "received" else received


@pytest.mark.parametrize("array", ["received", "mean", "norms", "weights", "devices"])
def test_a_codec_cannot_change_what_the_records_are_made_from(array):
    with pytest.raises(fl_ris.InputError, match="read-only"):
        train(task=BLOBS, scheme="ideal", codec=f"test_round:Meddling(array={array})")


class MeddlingScheme(SchemeII):
    array: str

    def design(self, link, csi):
        in_place(getattr(link if hasattr(link, self.array) else csi, self.array))
        return super().design(link, csi)


@pytest.mark.parametrize("array", ["amplitudes", "power_mw", "norms", "server", "senders"])
def test_a_scheme_cannot_change_the_channels_or_the_budget(array):
    with pytest.raises(fl_ris.InputError, match="read-only"):
        play(scene(scheme=f"test_round:MeddlingScheme(array={array})"), random_updates(5))


class Misspelt(fl_ris.Codec):
    def encoder(self, updates, context):
        return 2 * updates.vectors


class Usurping(fl_ris.Codec):
    def encode(self, updates, context):
        return fl_ris.Encoded(updates.vectors, metrics={"clipped_share": 0.5})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"codec": Misspelt}, "neither a method encode nor"),
        ({"codec": Usurping}, "is a column already"),
        ({"scheme": "trimmed-mean", "selection": ByRound}, "5 senders .* 3 in round 1"),
    ],
)
def test_a_part_that_would_mislead_is_refused(values, message):
    with pytest.raises(fl_ris.InputError, match=message):
        train(task=BLOBS, interferers=2, **values)


def test_mse_says_when_the_warm_up_has_left_no_gradient():
    values = {"task": "ridge", "scheme": "II", "devices": 6, "trials": 10}
    assert "converges" in fl_ris.mse(**values).attrs["notes"][-1]
    assert not fl_ris.mse(**values, warmup_rounds=1).attrs["notes"]


BAD_SYMBOLS = {
    "a row": (lambda self, x: x[0], "expected [devices, symbols]"),
    "shorter": (lambda self, x: x[:, 1:], "needs a method decode"),
    "a tuple": (lambda self, x: (x, {}), "fl_ris.Encoded(...)"),
    "nan": (lambda self, x: x * np.nan, "not finite"),
    "complex": (lambda self, x: x * 1j, "expected an array of real numbers"),
    "nothing": (lambda self, x: None, "gave NoneType"),
    "in place": (lambda self, x: in_place(x), "read-only"),
    "a set": (lambda self, x: fl_ris.Encoded(x, {"seen": {1}}), "'seen' cannot be saved"),
    "shared": (lambda self, x: fl_ris.Encoded(x, {"m": x[0]}), "a row for each device"),
    "nan state": (lambda self, x: fl_ris.Encoded(x, {"m": x * np.nan}), "holds NaN"),
    "attribute": (lambda self, x: setattr(self, "_memory", x), "return it as state"),
    "text metric": (lambda self, x: fl_ris.Encoded(x, metrics={"a": "b"}), "one finite number"),
}
BAD_DEVICES = {
    "nobody": (lambda: [], "selected nobody"),
    "a mask": (lambda: np.ones(4, bool), "np.flatnonzero(mask)"),
    "twice": (lambda: [1, 1], "distinct numbers from 0 to 3"),
    "outside": (lambda: [-1], "distinct numbers from 0 to 3"),
    "nan": (lambda: [np.nan], "expected a list of the devices' numbers"),
    "a tuple": (lambda: ([0], {"a": 1}), "fl_ris.Selected(devices"),
    "an object": (lambda: fl_ris.Selected([0], {"rng": object()}), "'rng' cannot be saved"),
}


class BadCodec(fl_ris.Codec):
    way: str

    def encode(self, updates, context):
        vectors = updates.vectors
        return vectors if context.round < 3 else BAD_SYMBOLS[self.way][0](self, vectors)


class BadSelection(fl_ris.Selection):
    way: str

    def select(self, candidates):
        return [0, 1] if candidates.round < 3 else BAD_DEVICES[self.way][0]()


@pytest.mark.parametrize(
    ("kind", "way"),
    [*(("codec", way) for way in BAD_SYMBOLS), *(("selection", way) for way in BAD_DEVICES)],
)
def test_a_bad_part_is_named_with_its_line_and_the_run_keeps_its_records(cli, tmp_path, kind, way):
    name, message = (
        f"test_round:Bad{kind.title()}(way={way})",
        {"codec": BAD_SYMBOLS, "selection": BAD_DEVICES}[kind][way][1],
    )
    code, output = cli(
        "--task",
        BLOBS,
        "--scheme",
        "ideal",
        "--engine",
        "local",
        f"--{kind}",
        name,
        "--out",
        tmp_path,
    )
    error = output.splitlines()[-1]
    assert (code, message in error, f"the {kind} {name}" in error) == (2, True, True), output
    assert re.search(r"\(test_round\.py, line \d+\)$", error)
    assert (
        json.loads((tmp_path / "summary.json").read_text())["rounds"] == rows_written(tmp_path) == 2
    )


def test_a_seed_gives_the_first_releases_model():
    """The fixture has its models, each under the settings that gave it."""
    with np.load(ROOT / "tests/fixtures/format-1/models.npz") as released:
        for settings, expected in released.items():
            found = flat(train(**json.loads(settings)).model)
            assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected), settings
