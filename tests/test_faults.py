"""Clients that fail are left out, and the run goes on."""

import numpy as np
import pandas as pd
import pytest
from flwr.app import ArrayRecord, ConfigRecord
from support import BLOBS, PLUGINS, assert_mean, distance, train

import fl_ris
from fl_ris.tasks.learner import Learner


def faulty(fault):
    return {"task": BLOBS, "client": f"{PLUGINS}:faulty(fault={fault})"}


@pytest.mark.parametrize(
    ("fault", "engine", "reason"),
    [
        ("raise", "local", "RuntimeError: =out of battery"),
        ("shape", "local", "of the shape (1, 56), not (1, 57)"),
        ("nan", "local", "not finite"),
        ("impostor", "local", "other devices than it was asked for [0]"),
        ("hang", "local", "no reply in time"),
        ("hang", "ray", "no reply in time"),
        ("die", "ray", "its process died"),
    ],
)
def test_only_the_faulty_node_is_left_out(tmp_path, fault, engine, reason):
    rounds = 2 if fault == "hang" else 4
    result = train(**faulty(fault), engine=engine, rounds=rounds, timeout_s=3, out=tmp_path)
    assert result.metrics["devices"].tolist() == [4, 3, 4, 4][:rounds]
    (row,) = pd.read_csv(tmp_path / "faults.csv").to_dict("records")
    assert (row["round"], row["node"], row["devices"]) == (2, 3, 1)
    assert reason in row["reason"]
    assert result.summary["faults"] == 1
    assert distance(result.model, train(**faulty("raise"), rounds=rounds).model) < 1e-6


def test_below_the_quorum_the_run_stops_with_a_checkpoint(cli, tmp_path):
    code, output = cli(
        "--task", BLOBS, "--client", faulty("all")["client"], "--engine", "local", "--out", tmp_path
    )
    assert code == 1
    assert "only 0 of 4 devices answered in round 3, below the quorum of 50%" in output
    assert "power cut" in output
    assert distance(tmp_path, train(task=BLOBS, rounds=2).model) < 1e-6
    assert (tmp_path / "checkpoint.npz").exists()


def test_a_device_cannot_be_claimed_twice():
    with pytest.raises(fl_ris.InputError, match="which another node hosts"):
        train(task=BLOBS, client=f"{PLUGINS}:twins")


def test_with_30_percent_dropping_the_estimate_is_unbiased_for_those_who_transmit():
    settings = fl_ris.Settings(
        **faulty("random"),
        devices=8,
        scheme="II",
        engine="local",
        quorum=0,
        power_dbm=30,
        elements=64,
        learning_rate=1,
        batch_size=1000,
        device_distances=[100] * 8,
        interferer_distances=[200] * 10,
    )
    strategy = fl_ris.OverTheAirStrategy(settings, on_fault=lambda fault: None)
    start, gains, counts = Learner(settings).model, [], []
    with fl_ris.open_grid(settings) as grid:
        for round in range(1, 301):
            messages = strategy.configure_train(
                round, ArrayRecord(start.state_dict()), ConfigRecord(), grid
            )
            before = strategy.state.weights
            strategy.aggregate_train(round, grid.send_and_receive(messages))
            dropped = [device for fault in strategy.faults for device in fault.devices]
            assert sorted([*dropped, *strategy.updates.devices]) == list(range(8))
            mean = strategy.updates.vectors.mean(axis=0)
            gains.append((before - strategy.state.weights) @ mean / (mean @ mean))
            counts.append(len(dropped))
    assert_mean(np.array(counts), 0.3 * 8, detects=0.3)
    assert_mean(np.array(gains), 1, detects=0.1)


def test_a_node_that_leaves_is_missed_and_one_that_joins_takes_its_devices(monkeypatch):
    settings = fl_ris.Settings(task=BLOBS, engine="local", nodes=2)
    strategy = fl_ris.OverTheAirStrategy(settings, on_fault=lambda fault: None)
    arrays, seen = ArrayRecord(Learner(settings).model.state_dict()), []
    with fl_ris.open_grid(settings) as grid:
        for round, online in enumerate([[2, 3], [3], [2, 3]], 1):
            monkeypatch.setattr(grid, "get_node_ids", lambda online=online: online)
            messages = strategy.configure_train(round, arrays, ConfigRecord(), grid)
            arrays, _ = strategy.aggregate_train(round, grid.send_and_receive(messages))
            seen.append((strategy.updates.devices.tolist(), [f.devices for f in strategy.faults]))
    assert seen == [([0, 1, 2, 3], []), ([2, 3], [(0, 1)]), ([0, 1, 2, 3], [])]
