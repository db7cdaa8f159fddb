"""Checkpoints: a broken run ends as an unbroken one, and no result is ever lost."""

import errno
import multiprocessing
import os
import random
import shutil
import time

import numpy as np
import pytest
from support import BLOBS, ROOT, distance, flat, rows_written, train, wait_until

import fl_ris
from fl_ris.runs.files import locked
from fl_ris.runs.folder import RunFolder

STATEFUL = {
    "task": BLOBS,
    "optimizer": "adam",
    "learning_rate": 0.002,
    "round_correlation": 0.9,
    "participation": 0.75,
}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != ".lock"}


def test_after_20_kills_the_model_and_the_metrics_are_the_unbroken_runs(tmp_path):
    rounds, broken, rng = 2500, tmp_path / "broken", random.Random(0)
    settings = fl_ris.Settings(**STATEFUL, rounds=rounds, engine="local", checkpoint_every_s=0.01)
    fl_ris.train(settings, out=tmp_path / "whole")
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["fl_ris.studies.running", "fl_ris.studies.resume"])
    for kill in range(20):
        if kill:
            process = forks.Process(target=fl_ris.resume, args=(broken,))
        else:
            process = forks.Process(target=fl_ris.train, args=(settings,), kwargs={"out": broken})
        goal = rows_written(broken) + rng.randint(1, 50)
        process.start()
        if kill % 5 < 4:
            wait_until(lambda goal=goal: rows_written(broken) >= goal)
        time.sleep(rng.uniform(0, 0.01 if kill % 5 < 4 else 0.1))  # the fifth falls in the start-up
        process.kill()
        process.join()
        assert process.exitcode == -9
    fl_ris.resume(broken)
    np.testing.assert_array_equal(flat(broken), flat(tmp_path / "whole"))
    assert (broken / "metrics.csv").read_bytes() == (tmp_path / "whole/metrics.csv").read_bytes()


def test_resume_extends_a_finished_run(cli, tmp_path):
    train(**STATEFUL, rounds=10, out=tmp_path)
    assert cli("resume", tmp_path, "--rounds", 30)[0] == 0
    whole = train(**STATEFUL, rounds=30)
    assert distance(tmp_path, whole.model) == 0
    assert RunFolder(tmp_path).metrics().equals(whole.metrics)
    assert RunFolder(tmp_path).summary()["forecast"] == whole.summary["forecast"]


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[250] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: os.truncate(d / "checkpoint.npz", 500), "is damaged or missing"),
        (lambda d: flip_a_bit(d / "checkpoint.npz"), "is damaged or missing"),
        (lambda d: (d / "checkpoint.npz").unlink(), "is damaged or missing"),
        (lambda d: np.savez(d / "checkpoint.npz", facts=np.array([{}])), "is damaged or missing"),
        (lambda d: edit(d / "metrics.csv", "\n2,", "\n7,"), "has changed since the checkpoint"),
        (lambda d: edit(d / "config.toml", "seed = 0", "seed = 1"), "seed changed since"),
        (lambda d: edit(d / "config.toml", '"constant"', '"cosine"'), "cannot be extended"),
        (
            lambda d: edit(d / "summary.json", '"format_version": 2', '"format_version": 99'),
            "newer fl-ris",
        ),
    ],
)
def test_a_damaged_folder_is_refused_and_left_as_it_is(cli, tmp_path, damage, message):
    train(task=BLOBS, out=tmp_path)
    damage(tmp_path)
    before = contents(tmp_path)
    code, output = cli("resume", tmp_path, "--rounds", 9)
    assert (code, message in output) == (2, True), output
    assert contents(tmp_path) == before


@pytest.mark.parametrize("syncs_left", [0, 3, 8, 20])
def test_a_full_disk_destroys_nothing(cli, tmp_path, monkeypatch, syncs_left):
    train(task=BLOBS, rounds=10, checkpoint_every_s=0, out=tmp_path)
    earlier, budget = contents(tmp_path), iter(range(syncs_left))

    def fsync(_):
        if next(budget, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        code, output = cli("resume", tmp_path, "--rounds", 40)
    assert (code, "No space left on device" in output) == (1, True)
    assert contents(tmp_path)["model.pt"] == earlier["model.pt"]
    assert contents(tmp_path)["metrics.csv"].startswith(earlier["metrics.csv"])
    assert (
        distance(fl_ris.resume(tmp_path, rounds=40).model, train(task=BLOBS, rounds=40).model) == 0
    )


def test_two_processes_cannot_write_one_folder(cli, tmp_path):
    train(task=BLOBS, out=tmp_path)
    with locked(tmp_path):
        code, output = cli("resume", tmp_path, "--rounds", 9)
    assert (code, "another process is writing" in output) == (2, True)


@pytest.fixture
def format_1(tmp_path):
    """Folders that the first release wrote, moved here from /study."""
    study = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "study")
    for file in [*study.rglob("*.toml"), *study.rglob("*.json")]:
        file.write_text(file.read_text().replace("/study", str(study)))
    for file in study.rglob("checkpoint.npz"):
        arrays = dict(np.load(file))
        np.savez(file, **arrays | {"facts": str(arrays["facts"]).replace("/study", str(study))})
    return study


@pytest.mark.parametrize("name", ["run", "buffers", "sweep/runs/0001"])
@pytest.mark.usefixtures("unsaved_plots")
def test_a_run_of_format_1_opens_whole_and_goes_on(cli, format_1, name):
    folder = format_1 / name
    assert RunFolder(folder).summary()["format_version"] == 1
    assert cli("report", folder, format_1 / "mse", "--out", format_1 / "report")[0] == 0
    settings = RunFolder(folder).settings()
    assert distance(folder, fl_ris.train(settings).model) < 1e-4
    fl_ris.resume(folder, rounds=15)
    resumed, whole = fl_ris.resume(folder, rounds=20), fl_ris.train(settings, rounds=20)
    assert distance(resumed.model, whole.model) < 1e-4
    assert rows_written(folder) == 20


@pytest.mark.usefixtures("unsaved_plots")
def test_a_sweep_of_format_1_goes_on_reading_its_table_as_it_did(format_1):
    """Today the table's id would be left out, and its classes A and a refused."""
    assert fl_ris.resume(format_1 / "sweep")["rounds_done"].tolist() == [3, 3]
    assert fl_ris.resume(format_1 / "sweep", rounds=5)["rounds_done"].tolist() == [5, 5]
    assert "2 of 2" in (format_1 / "sweep/report.html").read_text()


@pytest.mark.usefixtures("unsaved_plots")
def test_settings_of_format_1_keep_the_meaning_that_they_had(cli, format_1):
    """There II ignored antennas, bev-ro ignored direct_loss_db, and a loss could be negative."""
    results = fl_ris.resume(format_1 / "scenes", rounds=6)
    assert results["optimality_gap"].tolist() == pytest.approx([0.637177, 6.67543], rel=1e-4)
    assert cli("--config", format_1 / "run/config.toml", "--out", format_1 / "again")[0] == 0
    assert distance(format_1 / "again", format_1 / "run") < 1e-4


@pytest.mark.usefixtures("unsaved_plots")
def test_the_folders_of_format_2_open_whole_and_go_on(tmp_path):
    """Version 0.2.0 wrote them. The run has the state of a codec and of Adam."""
    study = shutil.copytree(ROOT / "tests/fixtures/format-2", tmp_path / "study")
    assert RunFolder(study / "run").summary()["format_version"] == 2
    resumed = fl_ris.resume(study / "run", rounds=6)
    assert distance(resumed.model, fl_ris.train(resumed.settings).model) < 1e-4
    assert fl_ris.resume(study / "sweep", seed=[0, 1, 2])["rounds_done"].tolist() == [3, 3, 3]
    assert fl_ris.load(study / "mse")["scheme"].tolist() == ["I", "II"]
    assert fl_ris.report(study / "sweep", study / "mse", out=study / "report").exists()
