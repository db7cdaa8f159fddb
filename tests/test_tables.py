"""A user's data file is read rightly, or the message says how to settle what is ambiguous."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.io import savemat
from support import distance, random_updates, train

import fl_ris
from fl_ris.system.commands import command
from fl_ris.tasks import columns
from fl_ris.tasks.learner import Learner

ROWS = 200
RNG = np.random.default_rng(0)
NOISE, SIGNAL = RNG.normal(size=(2, ROWS)).round(4)
KINDS = np.where(SIGNAL > 0, "rose", "iris")


@pytest.fixture
def table(tmp_path):
    """Saves columns as a table, and gives its name as a task."""

    def save(options="", with_header=True, **named):
        pd.DataFrame(named).to_csv(tmp_path / "t.csv", index=False, header=with_header)
        return f"{tmp_path}/t.csv({options})"

    return save


@command()
def read(task):
    """All the inputs and targets, the held-out rows last, and the notes."""
    settings = fl_ris.Settings(task=str(task), devices=1, batch_size=1)
    data = Learner(settings).task.deal(settings)
    inputs, targets = (
        torch.cat([getattr(data.train, n), getattr(data.test, n)]) for n in ("inputs", "targets")
    )
    return inputs.numpy(), targets.numpy(), "; ".join(data.notes)


def assert_same(found, expected):
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_array_equal(found[1], expected[1])


def test_a_table_with_no_header_is_read_by_position_and_never_guessed(table):
    clean = read(table(x=SIGNAL, label=KINDS))
    assert_same(read(table("header=false, label=2", False, x=SIGNAL, label=KINDS)), clean)
    for options, message in [
        ("", r"no column named 'label'.*header=false, label=3"),
        (f"label={KINDS[0]}", "seems to have no header: line 1"),
        ("label=rare", "seems to have no header: line 200"),
        ("label=2", "may be a position or a name"),
    ]:
        with pytest.raises(fl_ris.InputError, match=message):
            read(table(options, False, x=SIGNAL, label=[*KINDS[:-1], "rare"]))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Id", np.arange(ROWS)),
        ("nr", np.arange(ROWS) + 1),
        ("shuffled", RNG.permutation(300)[:ROWS]),
        ("time", np.cumsum(RNG.integers(1, 10**6, ROWS))),
        ("PassengerId", RNG.permutation(10**6)[:ROWS]),
        ("S.No", [1, *range(1, ROWS - 1), None]),
        ("Patient ID", np.arange(ROWS) // 4),
        ("id", [f"p{n}" for n in range(ROWS)]),
    ],
)
def test_a_column_that_numbers_the_rows_is_left_out_with_a_note(table, name, values):
    found = read(table(**{name: values}, x=NOISE, label=np.sort(KINDS)))
    assert "ids or row numbers" in found[2]
    assert_same(found, read(table(x=NOISE, label=np.sort(KINDS))))


def test_measurements_are_not_taken_for_ids_and_an_id_can_be_kept(table):
    measured = {
        "price": RNG.permutation(10**6)[:ROWS],
        "x": np.sort(NOISE),
        "humid": np.arange(ROWS) % 7,
    }
    assert read(table(**measured, label=KINDS))[0].shape == (ROWS, 3)
    assert read(table("keep=id", id=range(ROWS), x=NOISE, label=KINDS))[0].shape == (ROWS, 2)


def test_categories_and_gaps_are_read_and_noted(table, monkeypatch):
    monkeypatch.setattr(columns, "_CELLS_PER_PART", 100)
    jobs = np.array(["clerk", "smith ", "?", "smith"] * (ROWS // 4))
    gappy = [*SIGNAL[:-3], "", "na", -999]
    cells = {"job": jobs, "x": gappy, "empty": "", "label": ["", *range(2, 4)] + [2] * (ROWS - 3)}
    inputs, targets, notes = read(table("missing=-999", **cells))
    assert inputs.shape == (ROWS - 1, 3)
    assert inputs[:, :2].sum(axis=0).tolist() == [49, 100]
    assert np.count_nonzero(np.abs(inputs[:, 2]) < 1e-6) == 3
    known = np.sort(inputs[np.abs(inputs[:, 2]) > 1e-6, 2])
    assert np.corrcoef(known, np.sort(SIGNAL[1:-3]))[0, 1] == pytest.approx(1, abs=1e-6)
    assert np.bincount(targets).tolist() == [ROWS - 2, 1]
    for note in (
        "2 in job",
        "50 in job",
        "3 in x",
        "empty",
        "1 rows have no label",
        "2 (198), 3 (1)",
    ):
        assert note in notes


def test_a_continuous_label_is_learned_as_a_number_and_scored_in_its_own_unit(table):
    price = 1000 + 50 * SIGNAL + 5 * NOISE
    task = table(x=SIGNAL, label=price)
    result = train(task=task, scheme="ideal", devices=4, learning_rate=0.1, rounds=150)
    assert result.summary["score"] == "test_rmse"
    assert result.summary["test_rmse"] == pytest.approx(5, rel=4 / np.sqrt(2 * 40))  # 40 test rows
    assert read(table("predict=number", x=SIGNAL, label=price.round()))[1].dtype == np.float32
    assert read(table(x=SIGNAL, label=np.arange(ROWS) % 40))[1].max() == 39


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        ("A a B b", "case=keep", 4),
        ("A a B b", "case=merge", 2),
        ("Yes yes NO no", "", 2),
        ("1 1.0 2 02", "", 2),
        ("1e-7 1e-8 1.2.1 1.2.2", "", 4),
        ("0.0 1.0 -1.0 1", "missing=-1", 2),
        ("label ham label ham", "header=true", 2),
    ],
)
def test_spellings_of_classes(table, labels, options, classes):
    assert read(table(options, x=NOISE, label=labels.split() * 50))[1].max() + 1 == classes


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            {"label": ["A", "a", "B", "b"] * 50},
            "line 3: 'a' in column 'label' differs from 'A' only in case; say case=keep",
        ),
        ({"label": ["mHz", "MHz"] * 100}, "only in case"),
        ({"label": ["EU", "NA"] * 100}, "may be a class or a gap"),
        ({"label": (40 + 10 * SIGNAL).astype(int)}, "say predict=number or predict=classes"),
        ({"label": [*SIGNAL[:-1], "broken"]}, "line 201: 'broken' in column 'label' is no number"),
        ({"label": [*KINDS[:-1], "Total"]}, "the last row is the only one of its class"),
        ({"label": ["one"] * ROWS}, "nothing to learn"),
        (
            {"x": [*SIGNAL[:-1], "n.a."]},
            "line 201: 'n.a.' in column 'x' is no number.*missing=TEXT",
        ),
        ({"x": [f"{value} kg" for value in SIGNAL]}, "ignore=x or categories=x"),
        ({"x": [*SIGNAL[:-1], "1,234"]}, "line 201: '1,234' in column 'x' is ambiguous"),
        ({"x": [np.inf, *SIGNAL[1:]]}, "line 2: the number in column 'x' is infinite"),
        ({"x": range(ROWS)}, "no features.*keep=NAME"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_way_to_settle_it(table, cells, message):
    with pytest.raises(fl_ris.InputError, match=message):
        read(table(**{"x": SIGNAL, "label": KINDS} | cells))


def test_arrays_as_numpy_and_matlab_save_them(tmp_path):
    x, y = np.column_stack([NOISE, SIGNAL]), (SIGNAL > 0).astype(int)
    np.savez(tmp_path / "clean.npz", x=x, y=y)
    np.savez(tmp_path / "hot.npz", x=x, y=np.eye(2)[y])
    savemat(tmp_path / "row.mat", {"X": x, "Y": y.astype(float)})
    savemat(tmp_path / "cells.mat", {"XTrain": x, "YTrain": KINDS.astype(object)[:, None]})
    for name in ("hot.npz", "row.mat", "cells.mat"):
        assert_same(read(tmp_path / name), read(tmp_path / "clean.npz"))
    assert distance(*(train(task=str(tmp_path / n)).model for n in ("row.mat", "clean.npz"))) == 0

    np.savez(tmp_path / "several.npz", x=x, y=np.ones((ROWS, 2)))
    savemat(tmp_path / "turned.mat", {"x": x.T, "y": y})
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400))
    for name, message in {
        "several.npz": "not one-hot",
        "turned.mat": "first axis",
        "new.mat": "'-v7'",
    }.items():
        with pytest.raises(fl_ris.InputError, match=message):
            read(tmp_path / name)


def test_gradients_in_a_mat(tmp_path):
    np.save(tmp_path / "g.npy", vectors := random_updates(4).vectors)
    savemat(tmp_path / "g.mat", {"G": vectors, "K": 4})
    savemat(tmp_path / "two.mat", {"G": vectors, "H": vectors})
    found, expected = (fl_ris.mse(gradients=tmp_path / n, trials=10) for n in ("g.mat", "g.npy"))
    assert found.equals(expected)
    with pytest.raises(fl_ris.InputError, match="holds G, H"):
        fl_ris.mse(gradients=tmp_path / "two.mat")


def test_a_table_is_never_held_as_text(tmp_path):
    """Its numbers take 8 bytes each while they are read, and 4 in the end."""
    row = ",".join(f"{value:.5f}" for value in NOISE[:50])
    header = ",".join(f"c{n}" for n in range(50))
    (tmp_path / "t.csv").write_text(f"{header},label\n" + f"{row},a\n{row},b\n" * 20_000)
    script = (
        "import sys, tracemalloc; from fl_ris.tasks import columns, table; "
        "columns._CELLS_PER_PART = 10**5; tracemalloc.start(); "
        "table.TableTask(path=sys.argv[1]).data(None); print(tracemalloc.get_traced_memory()[1])"
    )
    peak = subprocess.check_output([sys.executable, "-c", script, tmp_path / "t.csv"])
    assert int(peak) < 16 * 50 * 40_000
