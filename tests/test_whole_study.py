"""From a first sweep to the printed figure, with no run mixed up or lost."""

import gzip
import math
import re
import shutil
import subprocess
import sys
from types import ModuleType
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from support import BLOBS, PLUGINS, ROOT, distance, random_updates, skip_plots, train

import fl_ris
from fl_ris import InputError
from fl_ris.runs.definitions import definition
from fl_ris.runs.files import new_folder_name
from fl_ris.runs.watcher import Watcher
from fl_ris.schemes.aligned import Aligned
from fl_ris.schemes.statistical import SchemeII
from fl_ris.settings import plugins
from fl_ris.studies.bisection import Bisection
from fl_ris.studies.reports.tables import plus_minus

SMALL = {"task": BLOBS, "rounds": 6, "engine": "local"}


pytestmark = pytest.mark.usefixtures("unsaved_plots")


def summary_of(*folders, out, **options):
    fl_ris.report(*folders, out=out, **options)
    return pd.read_csv(out / "summary.csv").fillna({"reference": ""}).set_index("runs")


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


class Interrupts(Watcher):
    def __init__(self, after):
        self.left = after

    def advanced(self, done, score="", value=None):
        self.left -= 1
        if not self.left:
            raise KeyboardInterrupt


def test_a_sweep_grown_in_two_steps_equals_one_made_at_once_and_runs_nothing_twice(cli, tmp_path):
    grown, whole = tmp_path / "grown", tmp_path / "whole"
    fl_ris.sweep(**SMALL, scheme=["II", "ideal"], power_dbm=[0, 10], out=grown)
    first = {run: run.stat().st_mtime_ns for run in grown.glob("runs/*/checkpoint.npz")}
    longer = ["--scheme", "I,II,ideal", "--power-dbm", "-10,0,10", "--seed", "0,1"]
    assert cli("resume", grown, *longer)[0] == 0
    fl_ris.sweep(**SMALL, scheme="I,II,ideal", power_dbm="-10,0,10", seed="0,1", out=whole)
    assert len(first) == 3
    assert first == {run: run.stat().st_mtime_ns for run in first}
    assert len(list(grown.glob("runs/*"))) == len(list(whole.glob("runs/*"))) == 2 * (3 + 3 + 1)

    tables = [fl_ris.load(folder) for folder in (grown, whole)]
    for mine, theirs in zip(tables[0]["folder"], tables[1]["folder"], strict=True):
        for name in ("model.pt", "metrics.csv"):
            assert (grown / mine / name).read_bytes() == (whole / theirs / name).read_bytes()
    pd.testing.assert_frame_equal(*(t.drop(columns=["folder", "training_s"]) for t in tables))
    for name in ("summary.csv", "summary.tex", "score-against-power-dbm.csv"):
        assert (grown / name).read_bytes() == (whole / name).read_bytes()
    assert pd.read_csv(grown / "summary.csv")["reference"].fillna("").tolist() == ["ideal"] * 6 + [
        ""
    ]


@pytest.fixture
def swept(tmp_path):
    fl_ris.sweep(**SMALL, scheme=["I", "II"], seed=[0, 1], out=tmp_path / "sweep")
    return tmp_path / "sweep"


@pytest.mark.parametrize(
    ("damage", "flags", "message"),
    [
        (None, "--seed 1,2", "seed cannot change in a sweep, only gain values: its runs have 0"),
        (None, "--scheme I", "scheme cannot change"),
        (None, "--power-dbm 5", "power_dbm cannot change"),
        (None, "--snr-db 0,5", "cannot change"),
        (None, "--rounds 3", "past rounds = 3"),
        (None, "--dirichlet-alpha 0.5,2", "cannot be an axis"),
        (("config.toml", '"II"', '"aligned"'), "", "config.toml was edited"),
        (("runs/0000/config.toml", '"I"', '"II"'), "", "scheme changed since"),
        (("sweep.json", '"I"', '"aligned"'), "", "was edited"),
    ],
)
def test_a_sweep_that_would_lose_or_mix_runs_is_left_as_it_is(cli, swept, damage, flags, message):
    if damage:
        edit(swept / damage[0], *damage[1:])
    before = everything_in(swept)
    code, output = cli("resume", swept, *flags.split())
    assert (code, message in output) == (2, True), output
    assert everything_in(swept) == before
    if damage:
        assert cli("report", swept, "--out", swept.parent / "report")[0] == 2


def test_an_edited_config_of_a_finished_run_is_refused_everywhere(tmp_path):
    train(task=BLOBS, out=tmp_path / "run")
    edit(tmp_path / "run/config.toml", '"I"', '"II"')
    for use in (fl_ris.resume, fl_ris.load, lambda run: fl_ris.report(run, out=tmp_path / "r")):
        with pytest.raises(InputError, match="scheme changed since"):
            use(tmp_path / "run")


def test_a_sweep_of_format_1_grows_and_reports(tmp_path):
    study = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "study")  # so it has moved
    before = (study / "sweep/runs/0000/model.pt").read_bytes()
    results = fl_ris.resume(study / "sweep", seed=[0, 1, 2], scheme=["I", "ideal"])
    assert results["status"].tolist() == ["finished"] * 6
    assert (study / "sweep/runs/0000/model.pt").read_bytes() == before
    table = pd.read_csv(study / "sweep/summary.csv")
    assert (table["finished"].tolist(), table["reference"][0]) == ([3, 3], "ideal")


class DivergesOnSeedOne(SchemeII):
    def design(self, link, csi):
        design = super().design(link, csi)
        return (
            fl_ris.Design(design.transmit, 1e-60, design.steering)
            if link.settings.seed == 1
            else design
        )


def test_a_seed_that_diverged_still_counts_after_an_extension(tmp_path):
    fl_ris.sweep(**SMALL, scheme=DivergesOnSeedOne, seed=[0, 1, 2], out=tmp_path)
    fl_ris.resume(tmp_path, rounds=9, seed=[0, 1, 2, 3])
    assert "3 of 4" in (tmp_path / "report.html").read_text()
    assert len(pd.read_csv(tmp_path / "summary.csv")) == 1


class ReadsItLate(SchemeII):
    def amplitudes(self, link):
        return super().amplitudes(link) / (1 + link.settings.noise_std * (link.dimension > 16))


def test_a_setting_that_a_plugin_may_read_keeps_its_runs_apart():
    results = fl_ris.sweep(**SMALL, scheme=[ReadsItLate, "gbma", "II"], noise_std=[0, 9])
    assert results.groupby("scheme", sort=False)["folder"].nunique().tolist() == [2, 2, 1]


TASK = """
import fl_ris, numpy as np, torch
from pathlib import Path

class Own(fl_ris.Task):
    def data(self, data_dir):
        x = np.load(Path(__file__).with_name("x.npy"))
        return (x, (x[:, 0] > 0) * 1), (x, (x[:, 0] > 0) * 1)

    def model(self):
        import net
        return torch.nn.Sequential(torch.nn.Linear(2, net.WIDTH), torch.nn.Linear(net.WIDTH, 2))
"""


def project(folder, width=3):
    folder.mkdir()
    (folder / "task.py").write_text(TASK)
    (folder / "net.py").write_text("from sizes import WIDTH")
    (folder / "sizes.py").write_text(f"WIDTH = {width}")
    np.save(folder / "x.npy", np.random.default_rng(0).normal(size=(60, 2)))
    return {"task": f"{folder}/task.py:Own", "devices": 3, "split": "iid"}


def test_each_plugin_gets_the_modules_beside_it_as_they_are_now(tmp_path):
    tasks = [project(tmp_path / name, width)["task"] for name, width in (("a", 3), ("b", 5))]
    built = [plugins.build("task", task, fl_ris.Task) for task in tasks]
    assert [built[n].model()[0].out_features for n in (0, 1, 0)] == [3, 5, 3]
    (tmp_path / "a/sizes.py").write_text("WIDTH = 11")
    assert plugins.build("task", tasks[0], fl_ris.Task).model()[0].out_features == 11


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda d: (d / "sizes.py").write_text("WIDTH = 3  # edited"), "the task's file sizes.py"),
        (lambda d: np.save(d / "x.npy", -np.load(d / "x.npy")), "the task's data"),
    ],
)
def test_runs_on_changed_code_or_data_are_kept_apart_and_it_says_why(change, cause, tmp_path):
    values = project(tmp_path / "p")
    fl_ris.sweep(**SMALL | values, seed=[0, 1], out=tmp_path / "before")
    shutil.copytree(tmp_path / "before/runs/0000", tmp_path / "one")
    change(tmp_path / "p")
    for scheme in ("I", "II"):
        train(**values, rounds=6, scheme=scheme, out=tmp_path / scheme)
    for folder, changes in (("before", {"seed": [0, 1, 2]}), ("one", {"rounds": 9})):
        with pytest.raises(InputError, match=f"{cause} changed since"):
            fl_ris.resume(tmp_path / folder, **changes)
    for other in ("I", "II"):
        table = summary_of(tmp_path / "before", tmp_path / other, out=tmp_path / f"with {other}")
        assert (table["seeds"].tolist(), table["reference"].tolist()) == ([2, 1], ["", ""])
        page = (tmp_path / f"with {other}/report.html").read_text().replace("&#39;", "'")
        assert page.count(f"kept apart, since {cause} changed") == 1


def test_runs_on_a_data_file_that_changed_are_not_paired(tmp_path):
    for scheme, flip in (("I", 0), ("II", 1)):
        np.savez(
            tmp_path / "d.npz", x=np.sin(np.arange(80.0))[:, None], y=(np.arange(80) + flip) % 2
        )
        train(task=str(tmp_path / "d.npz"), devices=2, scheme=scheme, out=tmp_path / scheme)
    assert (
        summary_of(tmp_path / "I", tmp_path / "II", out=tmp_path / "r")["difference"].isna().all()
    )
    assert "file d.npz changed" in (tmp_path / "r/report.html").read_text()


def test_a_built_in_data_set_that_changed_is_not_resumed(tmp_path):
    def write_mnist(seed):
        (raw := tmp_path / "MNIST/raw").mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(256, size=(40, 28, 28))
        for part in ("train", "t10k"):
            for kind, array in (("images-idx3", pixels), ("labels-idx1", np.arange(40) % 10)):
                header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
                content = gzip.compress(header + array.astype(np.uint8).tobytes())
                (raw / f"{part}-{kind}-ubyte.gz").write_bytes(content)

    write_mnist(0)
    train(task="mnist", data_dir=tmp_path, devices=2, out=tmp_path / "run")
    write_mnist(1)
    with pytest.raises(InputError, match="the task's data changed"):
        fl_ris.resume(tmp_path / "run", rounds=9)


def test_a_project_that_has_moved_resumes_and_its_runs_group_with_older_ones(tmp_path):
    values = project(tmp_path / "old")
    (tmp_path / "old/g.csv").write_text("role,x_m,y_m\n" + "device,10,5\n" * values.pop("devices"))
    fl_ris.sweep(**SMALL | values, geometry=tmp_path / "old/g.csv", out=tmp_path / "old/runs/s")
    shutil.copytree(tmp_path / "old/runs/s/runs/0000", tmp_path / "old/runs/one")
    new = (tmp_path / "old").rename(tmp_path / "new")
    assert fl_ris.resume(new / "runs/s", seed=[0, 1])["status"].tolist() == ["finished"] * 2
    assert summary_of(new / "runs/s", new / "runs/one", out=new / "r")["seeds"].tolist() == [2]
    assert fl_ris.resume(new / "runs/one", rounds=8).summary["rounds"] == 8
    assert str(tmp_path) not in (new / "runs/one/summary.json").read_text()


def test_a_run_extended_by_mistake_can_end_at_any_round_from_its_checkpoint_on(tmp_path):
    train(task=BLOBS, out=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        fl_ris.resume(tmp_path, rounds=400_000, watcher=Interrupts(after=3))
    with pytest.raises(InputError, match="at round 8, past rounds = 7"):
        fl_ris.resume(tmp_path, rounds=7)
    for rounds in (8, 10):
        resumed = fl_ris.resume(tmp_path, rounds=rounds)
        assert distance(resumed.model, train(task=BLOBS, rounds=rounds).model) == 0


def test_a_run_that_is_killed_just_after_its_enrolment_resumes(tmp_path, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("fl_ris.server.training.Recorder", killed)
        train(task=BLOBS, out=tmp_path)
    assert distance(fl_ris.resume(tmp_path).model, train(task=BLOBS).model) == 0


def test_a_figure_that_is_killed_just_after_a_config_resumes(tmp_path, monkeypatch):
    from fl_ris.studies.figures.study import Study

    np.save(tmp_path / "g.npy", random_updates(4).vectors)
    (tmp_path / "fig/part").mkdir(parents=True)
    (tmp_path / "fig/part/config.toml").write_text("trials = 5")
    study = Study("fig", tmp_path, True, {}, Watcher(), None)
    assert len(study.mse("part", gradients=tmp_path / "g.npy", task=None, scheme="I,II")) == 2


def test_mse_keeps_its_finished_points_and_resumes(tmp_path):
    np.save(tmp_path / "g.npy", random_updates(4).vectors)
    values = {
        "gradients": tmp_path / "g.npy",
        "trials": 20,
        "placements": 2,
        "scheme": "I,II,bev-rr",
    }
    with pytest.raises(KeyboardInterrupt):
        fl_ris.mse(**values, out=tmp_path / "cut", watcher=Interrupts(after=3))
    assert fl_ris.load(tmp_path / "cut")["scheme"].tolist() == ["I"]
    fl_ris.resume(tmp_path / "cut", watcher=(counter := Interrupts(after=99)))
    fl_ris.mse(**values, out=tmp_path / "whole")
    assert counter.left == 99 - 3
    for name in ("mse.csv", "placements.csv"):
        assert (tmp_path / "cut" / name).read_text() == (tmp_path / "whole" / name).read_text()

    with pytest.raises(InputError, match="transmit has the shape"):
        fl_ris.mse(**values | {"scheme": f"II,{PLUGINS}:WrongShape"}, out=tmp_path / "bad")
    assert fl_ris.load(tmp_path / "bad")["scheme"].tolist() == ["II"]
    np.save(tmp_path / "g.npy", random_updates(4, seed=1).vectors)
    with pytest.raises(InputError, match=r"g\.npy changed"):
        fl_ris.resume(tmp_path / "bad")
    assert new_folder_name("mse") != new_folder_name("mse")


class OwnStepForGbma(fl_ris.SyntheticRidge):
    defaults_by_scheme: ClassVar = {"gbma": {"learning_rate": 0.2}}


def test_mse_measures_all_schemes_on_one_set_of_gradients_that_are_not_zero():
    values = {"devices": 30, "trials": 5, "warmup_rounds": 4}
    own, usual = (fl_ris.mse(task=t, scheme="gbma,II", **values) for t in (OwnStepForGbma, "ridge"))
    assert own["nmse"].tolist() == usual["nmse"].tolist()
    converged, first = (
        fl_ris.mse(task="ridge(features=3)", **values | {"warmup_rounds": r}) for r in (300, 1)
    )
    assert converged["nmse"].equals(first["nmse"])
    assert "first round" in converged.attrs["notes"][0]


class Auroc(plugins.find("task", BLOBS)):
    def evaluate(self, model, test):
        return {"auroc": super().evaluate(model, test)["test_accuracy"]}


class DeclaredAuroc(Auroc):
    higher_is_better = True


def test_the_task_declares_which_way_its_score_is_better_and_the_report_states_it(tmp_path):
    for task in (Auroc, DeclaredAuroc):
        train(task=task, out=tmp_path / task.__name__)
    with pytest.raises(InputError, match="not known whether a higher auroc is better"):
        fl_ris.report(tmp_path / "Auroc", target=0.01, out=tmp_path / "no")
    assert not (tmp_path / "no").exists()
    for name, options in (("DeclaredAuroc", {}), ("Auroc", {"higher_is_better": True})):
        table = summary_of(tmp_path / name, target=0.01, out=tmp_path / f"on {name}", **options)
        assert table[["direction", "rounds_to_target"]].values.tolist() == [["higher is better", 5]]
        assert "auroc (higher is better)" in (tmp_path / f"on {name}/report.html").read_text()


def test_bias_shows_in_a_sweeps_table_and_report(cli, tmp_path):
    flags = ["--scheme", "II,bev-minmse,median", "--rounds", 2, "--engine", "local"]
    assert "is_biased" in cli("sweep", "--task", BLOBS, *flags, "--out", tmp_path)[1]
    for name in ("results.csv", "summary.csv"):
        table = pd.read_csv(tmp_path / name)
        assert table["is_biased"].tolist() == [False, True, True]
        assert table["squared_bias"].notna().tolist() == [False, True, False]


def test_the_map_has_the_coordinates_of_the_geometry(tmp_path):
    rows = {"devices": (70, -20), "interferers": (-5, 9), "RIS": (10, 30), "server": (-40, 90)}
    lines = [
        f"{role.lower().rstrip('s') if role != 'RIS' else 'ris'},{x},{y}"
        for role, (x, y) in rows.items()
    ]
    (tmp_path / "g.csv").write_text("\n".join(["role,x_m,y_m", *lines]))
    result = train(task=BLOBS, geometry=tmp_path / "g.csv", out=tmp_path / "run")
    fl_ris.report(tmp_path / "run", out=tmp_path / "r")
    drawn = pd.read_csv(tmp_path / "r/placement.csv")
    np.testing.assert_allclose(drawn[["x (m)", "y (m)"]], list(rows.values()), atol=1e-9)
    assert not [note for note in result.summary["notes"] if "ris_" in note or "bearing" in note]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    codecs = ["none", "random-k(share=0.5)"]
    axes = {"scheme": ["II", "ideal"], "codec": codecs, "power_dbm": [-20, 0], "seed": [0, 1, 2]}
    with pytest.MonkeyPatch.context() as patch:
        skip_plots(patch)
        return out, fl_ris.sweep(**SMALL, **axes, out=out)


def test_final_values_against_a_setting_come_with_their_data(study, tmp_path):
    folder, results = study
    fl_ris.report(folder, against="power-dbm,codec", show="score,energy-mj", out=tmp_path)
    data = pd.read_csv(tmp_path / "score-against-power-dbm.csv").set_index(["series", "power_dbm"])
    for scheme in ("II", "ideal"):
        scores = results.query(f"scheme == '{scheme}' and codec == 'none' and power_dbm == -20")
        found, scores = data.loc[f"{scheme}, codec none", -20], scores["test_accuracy"]
        low, high = stats.ttest_1samp(scores, 0).confidence_interval()
        assert found.tolist() == pytest.approx([scores.mean(), low, high])
    assert len(data) == 8
    assert set(pd.read_csv(tmp_path / "energy-mj-against-codec.csv")["series"]) == {
        "II, power_dbm -20",
        "II, power_dbm 0",
    }


def test_the_users_names_order_and_reference(cli, study, tmp_path):
    folder, results = study
    names = ["--name", "random-k(share=0.5)=k = D/2", "--name", "none=", "--name", "II=Paper"]
    choices = ["--order", "ideal,k = D/2", "--reference", "none"]
    assert cli("report", folder, *names, *choices, "--out", tmp_path / "a")[0] == 0
    table = pd.read_csv(tmp_path / "a/summary.csv").fillna({"reference": ""}).set_index("runs")
    assert table["reference"].to_dict() == {
        "ideal, k = D/2": "ideal",
        "ideal": "",
        "Paper, k = D/2, power_dbm -20": "Paper, power_dbm -20",
        "Paper, k = D/2, power_dbm 0": "Paper, power_dbm 0",
        "Paper, power_dbm -20": "",
        "Paper, power_dbm 0": "",
    }
    assert list(table.index[:3]) == ["ideal, k = D/2", "ideal", "Paper, k = D/2, power_dbm -20"]
    plain, sparse = results.query("scheme == 'II' and power_dbm == 0")[
        "test_accuracy"
    ].values.reshape(2, 3)
    assert table["difference"]["Paper, k = D/2, power_dbm 0"] == pytest.approx(
        np.mean(sparse - plain)
    )
    for flags in (
        ["--name", "III=x"],
        ["--name", "II"],
        ["--order", "I"],
        ["--against", "seed"],
        ["--width", "9cm"],
    ):
        assert cli("report", folder, *flags, "--out", tmp_path / "b")[0] == 2
    assert not (tmp_path / "b").exists()


AWKWARD = {
    "II": r'=1+1 & 50% $x_1^2$ \input{no} #~ <b> "β" | é 日本',
    "ideal": "[a] *",
    "none": "",
}


def test_a_figure_for_one_column_has_its_width_its_fonts_and_marks_that_survive_grey(
    study, tmp_path
):
    figures = fl_ris.figures(study[0], width="one", names=AWKWARD)
    lines = figures["score-against-power-dbm"].axes[0].lines
    assert len({(line.get_marker(), line._unscaled_dash_pattern.__repr__()) for line in lines}) == 4
    figures["curves"].axes[0].set_title("Mine")
    figures["curves"].savefig(tmp_path / "mine.pdf")
    pdf = (tmp_path / "mine.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == 3.5 * 72
    assert (b"/FontFile2" in pdf, b"/Type3" in pdf) == (True, False)


def test_each_line_against_a_setting_holds_just_the_runs_that_belong_on_it(study, tmp_path):
    fl_ris.sweep(**SMALL, scheme="II", power_dbm=-40, label="weak", out=tmp_path / "weak")
    fl_ris.sweep(
        **SMALL, scheme=DivergesOnSeedOne, power_dbm=[-9, 9], seed=[0, 1], out=tmp_path / "lost"
    )
    folders = study[0], tmp_path / "weak", tmp_path / "lost"
    fl_ris.report(*folders, against="power-dbm,scheme", out=tmp_path / "r")
    by_power, by_scheme = (
        pd.read_csv(tmp_path / f"r/score-against-{x}.csv").dropna(subset="test_accuracy")
        for x in ("power-dbm", "scheme")
    )
    assert by_power.query("series == 'weak'")["power_dbm"].tolist() == [-40]
    assert not by_power["series"].str.contains("Diverges").any()
    for power in (-20, 0):
        line = by_scheme.query(f"series == 'codec none, power_dbm {power}'")
        assert sorted(line["scheme"]) == ["II", "ideal"]


def test_a_reference_is_never_arbitrary_and_a_step_that_differs_is_told(study, tmp_path):
    table = summary_of(study[0], reference="II", out=tmp_path / "a")
    assert table["reference"]["ideal, codec none"] == ""
    fl_ris.sweep(
        **SMALL | {"task": OwnStepForGbma, "devices": 4}, scheme="ideal,gbma", out=tmp_path / "b"
    )
    assert "whose step size differs" in (tmp_path / "b/report.html").read_text()


def test_a_geometry_is_an_axis_by_its_name(tmp_path):
    for name, x in (("a", 10), ("b", 90)):
        (tmp_path / f"{name}.csv").write_text("role,x_m,y_m\n" + f"device,{x},5\n" * 2)
    files = [tmp_path / "a.csv", tmp_path / "b.csv"]
    results = fl_ris.sweep(**SMALL, scheme="II,ideal", geometry=files, out=tmp_path / "s")
    table = summary_of(
        tmp_path / "s", against="geometry", names={"a.csv": "near"}, out=tmp_path / "r"
    )
    assert list(table.index) == ["II, near", "II, geometry b.csv", "ideal"]
    assert results["folder"].nunique() == 3


SCRIPT = """
SCALE = {scale}
def factor(context):
    return SCALE * (1 + (context.settings.power_dbm > -10))
class Base(fl_ris.Codec):
    def encode(self, updates, context):
        return updates.vectors * factor(context)
class Mine(Base):
    pass
"""


def test_a_class_in_a_script_is_all_that_it_uses(tmp_path, monkeypatch):
    def defined(scale):
        monkeypatch.setitem(sys.modules, "__main__", script := ModuleType("__main__"))
        exec("import fl_ris" + SCRIPT.format(scale=scale), vars(script))
        return script.Mine

    results = fl_ris.sweep(
        **SMALL, scheme="ideal", codec=defined(1), power_dbm=[-20, 0], out=tmp_path
    )
    assert results["train_loss"].nunique() == 2
    defined(1)
    assert len(fl_ris.resume(tmp_path, seed=[0, 1])) == 4
    defined(0.1)
    with pytest.raises(InputError, match="the codec's class Mine changed"):
        fl_ris.resume(tmp_path, seed=[0, 1, 2])


@pytest.mark.parametrize(
    "body",
    [
        "value = torch.tensor([1.0, {}])",
        "value = torch.tensor([{}], dtype=torch.bfloat16)",
        "value = np.zeros(6).reshape({}, -1)",
        "value = nn.LeakyReLU({})",
        "value = nn.Linear(1, 1, bias=False); nn.init.constant_(value.weight, {})",
        "value = functools.partial(np.clip, a_max={})",
        "value = argparse.Namespace(scale={})",
        "value = range({})",
        "value = [np.abs, np.sin, np.cos][{}]",
        "def encode(self, *, scale={}): ...",
        "def __call__(self): return {}",
    ],
)
def test_whatever_a_scripts_class_holds_is_part_of_it(body, monkeypatch):
    def defined(number):
        monkeypatch.setitem(sys.modules, "__main__", script := ModuleType("__main__"))
        imports = "import argparse, functools, numpy as np, torch; from torch import nn"
        exec(f"{imports}\nclass Mine:\n    {body.format(number)}", vars(script))
        return definition(script.Mine)

    assert defined(1) == defined(1) != defined(2)


def test_a_resumed_mse_keeps_the_notes_of_its_finished_points(tmp_path):
    first = fl_ris.mse(task=BLOBS, participation=0.5, trials=10, warmup_rounds=1, out=tmp_path)
    assert "selected devices" in str(first.attrs["notes"])
    assert fl_ris.resume(tmp_path).attrs["notes"] == first.attrs["notes"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_table_compiles_alone_and_within_a_paper_with_awkward_names(study, tmp_path):
    assert summary_of(study[0], names=AWKWARD, out=tmp_path).index[0].startswith("'=1+1 & 50%")
    assert "<b>" not in (tmp_path / "report.html").read_text()
    paper = r"\documentclass{article}\begin{document}\input{summary}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    for name in ("summary", "paper"):
        command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-interaction=batchmode", name]
        subprocess.run(command, cwd=tmp_path, capture_output=True)
        assert (tmp_path / f"{name}.pdf").exists(), (tmp_path / f"{name}.log").read_text()[-900:]


@pytest.mark.parametrize(
    ("mean", "half_width", "text"),
    [
        (0.86712, 0.00432, "0.8671 ± 0.0043"),
        (0.86712, 0.0996, "0.87 ± 0.10"),
        (12345.6, 678, "12350 ± 680"),
        (1.2345e-9, 2e-11, "1.234e-09 ± 2.0e-11"),
        (0.86712, math.nan, "0.8671"),
    ],
)
def test_a_mean_is_rounded_to_its_intervals_digits(mean, half_width, text):
    assert plus_minus(mean, half_width) in (text, text.replace("1.234e", "1.235e"))


@pytest.mark.parametrize("crossing", [-50, -39.5, 3.2, 39.5, 50])
def test_bisection_finds_what_a_full_scan_does(crossing):
    values = list(range(-40, 41))
    search = Bisection(values, lambda value: (value - crossing, 2.5))
    index, low, high = search.answer()
    assert index == sum(value < crossing for value in values)
    assert low == max((v for v in values if v + 2.5 < crossing), default=-math.inf)
    assert high == min((v for v in values if v - 2.5 >= crossing), default=math.inf)
    assert len(search.margins) <= len(values) / 5


def test_a_wide_interval_holds_the_exact_one_and_is_at_most_half_again_as_long():
    _, low, high = Bisection(range(-40, 41), lambda value: (value - 0.5, 17)).answer()
    assert (-26 <= low <= -17, 18 <= high <= 27) == (True, True)


def test_plan_agrees_with_a_fine_grid_in_a_third_of_the_runs_and_resumes(tmp_path):
    values = {
        "task": "ridge(features=3)",
        "devices": 4,
        "rounds": 8,
        "eval_every": 8,
        "engine": "local",
    }
    values |= {"seed": [0, 1, 2], "learning_rate": 0.2, "interferers": 0, "elements": 64}
    question = {"scheme": "II", "within": 0.02, "low": -40, "high": 40, "step": 2}
    with pytest.raises(KeyboardInterrupt):
        fl_ris.plan(**values, **question, out=tmp_path, watcher=Interrupts(after=8))
    done = {run: run.stat().st_mtime_ns for run in tmp_path.glob("sweep/runs/*/model.pt")}
    found = fl_ris.resume(tmp_path)
    assert done == {run: run.stat().st_mtime_ns for run in done}

    grid = fl_ris.sweep(**values, scheme=["II", "ideal"], power_dbm=range(-40, 41, 2))
    best = (
        grid.fillna({"optimality_gap": np.inf})
        .groupby(["scheme", "power_dbm"])["optimality_gap"]
        .mean()
    )
    least = (best["II"] <= best["ideal"] + 0.02).idxmax()
    assert found.interval[0] < least == found.value <= found.interval[1]
    assert len(list(tmp_path.glob("sweep/runs/*"))) <= grid["folder"].nunique() / 3
    assert str(fl_ris.load(tmp_path)) == str(found)


def test_each_side_of_a_plan_takes_its_best_step():
    values = {"task": "ridge(features=3)", "devices": 4, "rounds": 8, "engine": "local"}
    question = {"within": 0.02, "low": -30, "high": -29, "seed": [0, 1]}
    table = fl_ris.plan(**values, **question, learning_rate=[0.001, 0.2]).table
    assert table[["learning_rate", "ideal_learning_rate"]].iloc[0].tolist() == [0.001, 0.2]


def test_the_ideal_of_a_plan_keeps_all_devices_and_divergence_is_told():
    values = SMALL | {"seed": [0, 1], "find": "participation", "low": 0.25, "high": 1, "step": 0.6}
    assert fl_ris.plan(**values, within=1e-3).table["needed"].nunique() == 1
    assert "Runs diverged at" in str(fl_ris.plan(**values, reach=0.5, learning_rate=1e12))


def test_plan_says_when_the_answer_lies_outside_the_range_and_refuses_a_bad_question(cli, tmp_path):
    values = SMALL | {"seed": [0, 1], "find": "elements", "low": 8, "high": 10}
    for reach, side in ((0.01, "below"), (1.01, "above")):
        found = fl_ris.plan(**values, reach=reach)
        assert (found.value, f"lies {side} the range" in str(found)) == (None, True)
    for flags, message in {
        "": "either within",
        "--within 0.1 --find radius-m": "give the range of radius_m",
        "--within 0.1 --find noise-std --low 1 --high 2": "no effect",
        "--within 0.1 --scheme I,II": "takes lists only",
        "--within 0.1 --seed 0": "two seeds",
        "--within 0.1 --low 5 --high 1": "should rise",
    }.items():
        code, output = cli("plan", *flags.split(), "--out", tmp_path / "no")
        assert (code, message in output, (tmp_path / "no").exists()) == (2, True, False), output


def test_a_loaded_model_comes_with_its_preparation(tmp_path):
    trained = train(rounds=20, out=tmp_path)
    loaded = fl_ris.load(tmp_path)
    assert (distance(loaded.model, trained.model), loaded.summary) == (0, trained.summary)
    pixels, labels = fl_ris.Mnist5k().data(None)[1]
    accuracy = (loaded.predict(pixels).argmax(1) == torch.tensor(labels)).double().mean()
    assert float(accuracy) == loaded.summary["test_accuracy"]


@pytest.mark.parametrize("is_number", [False, True])
def test_a_tables_model_predicts_from_rows_as_the_file_has_them(is_number, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"Mass (g)": rng.normal(500, 90, 300), "kind": rng.choice(["a", "b"], 300)})
    truth = rows["Mass (g)"] + 200 * (rows["kind"] == "a")
    rows.loc[0, "Mass (g)"] = np.nan
    labels = truth if is_number else np.where(truth > 600, "heavy", "light")
    rows.assign(label=labels).to_csv(tmp_path / "t.csv", index=False)
    result = train(
        task=str(tmp_path / "t.csv"), devices=2, scheme="ideal", rounds=200, learning_rate=0.2
    )
    predicted = result.predict(rows[["kind", "Mass (g)"]])
    assert (
        np.median(np.abs(predicted - labels)) < 10
        if is_number
        else np.mean(predicted == labels) > 0.95
    )
    with pytest.raises(InputError, match="'c' in column 'kind' is none of a, b"):
        result.predict(rows.assign(kind="c"))


class WithList(SchemeII):
    levels: tuple[float, ...] = ()


def test_instances_of_plugins_are_values_of_a_sweep():
    results = fl_ris.sweep(**SMALL, scheme=[Aligned(mode="statistical"), Aligned(mode="exact")])
    assert results["scheme"].tolist() == ["aligned(mode=statistical)", "aligned(mode=exact)"]
    assert fl_ris.Settings(task=fl_ris.Mnist5k(model="cnn")).task == "mnist-5k(model=cnn)"
    with pytest.raises(InputError, match="a part travels as text"):
        fl_ris.Settings(scheme=WithList(levels=(1, 2)))
