"""Whole rounds of fl-ris beside the same work done without it."""

import json
import subprocess
import sys
import sysconfig

from harness import HERE, THREADS, command_s, in_turns, probe, scratch, table

from fl_ris.engines.privacy import ray_environment
from fl_ris.engines.processes import janitor
from fl_ris.system.machine import cores

OWN = f"{HERE / 'untuned.py'}:"
WORKLOADS = {
    "MNIST": {"task": "mnist"},
    "MNIST, 5 local steps": {"task": "mnist", "local_steps": 5},
    "`mnist(model=cnn)`: BatchNorm, dropout": {"task": "mnist(model=cnn)"},
    "CIFAR-10 LeNet": {"task": "cifar10"},
    "CIFAR-10 LeNet, augmented": {"task": "cifar10(augment=true)"},
    "CIFAR-10 ResNet-20": {"task": "cifar10(model=resnet20)"},
    "own CNN: BatchNorm, dropout": {"task": OWN + "SmallCnn"},
    "own residual CNN": {"task": OWN + "Residual"},
    "own MLP: BatchNorm, dropout": {"task": OWN + "RegularisedMlp"},
    "own transformer": {"task": OWN + "Transformer"},
    "own LSTM": {"task": OWN + "Lstm"},
}


def _ours(engine, **work):
    """A small step keeps a model from diverging in an endless run."""
    return {"name": "paced_rounds", "engine": engine, "learning_rate": 1e-4, **work}


def _on_any_threads(name, **work):
    return {threads: {"name": name, "threads": threads, **work} for threads in THREADS}


def _best(ms, columns):
    return ms[ms[list(columns)].median().idxmin()]


def _faster(theirs, ours):
    ratios = theirs / ours
    low, median, high = (f"{value:.2f}" for value in ratios.quantile([0.25, 0.5, 0.75]))
    return f"{median} ({low} to {high})"


def _against_plain_loop(row, name, work, turns):
    plain = _on_any_threads("peers.paced_plain_loop", **work)
    ms = in_turns(plain | {engine: _ours(engine, **work) for engine in ("local", "ray")}, turns)
    loop = _best(ms, plain)
    row(name, loop.median(), *(_faster(loop, ms[engine]) for engine in ("local", "ray")))


def workloads():
    with table("Work", "plain loop, ms", "`local` is faster by", "`ray` is faster by") as row:
        for name, work in WORKLOADS.items():
            _against_plain_loop(row, name, work, turns=5 if "ResNet" in name else 9)


def _pfl_python():
    """An environment with pfl-research that also sees this one's torch."""
    folder = HERE.parent / ".venv-pfl"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", "pfl==0.6.*"], check=True)
        (next(folder.glob("lib/*/site-packages")) / "project.pth").write_text(
            sysconfig.get_path("purelib")
        )
        (folder / "ready").touch()
    return folder / "bin/python"


def peers():
    """MNIST at the paper's settings."""
    pfl = _on_any_threads("peers.paced_pfl_research", python=_pfl_python(), task="mnist")
    with janitor() as cleaner:
        private = ray_environment(cleaner.folder) | {"FLWR_HOME": str(cleaner.folder)}
        rivals = {engine: _ours(engine, task="mnist") for engine in ("local", "ray")}
        rivals["calls"] = rivals["ray"] | {
            "callers_ray": str(cleaner.short_path),
            "environment": private | {"RAY_AUTH_MODE": "token"},
        }
        ms = in_turns(rivals | pfl, turns=11)
        flower_ms = min(
            probe("peers.flower_simulation", environment=private, task="mnist", threads=threads)
            for threads in THREADS
        )
    with scratch() as out:
        command_s("--task", "mnist", "--engine", "flower", "--rounds", 2, "--out", out)
        deployed_ms = json.loads((out / "summary.json").read_text())["timing"]["round_ms"]
    with table("MNIST", "ms a round", "`local` is faster by", "`ray` is faster by") as row:
        for name, value in {
            "fl-ris, `local`": ms["local"].median(),
            "fl-ris, `ray`": ms["ray"].median(),
            "fl-ris, `ray` by actor calls, as on a cluster": ms["calls"].median(),
            "fl-ris, `flower`: real SuperNodes": deployed_ms,
            "pfl-research, no channel": _best(ms, pfl).median(),
            "Flower's simulation, no channel": flower_ms,
        }.items():
            row(name, value, value / ms["local"].median(), value / ms["ray"].median())


def busy():
    """Beside one spinning process for each core."""
    spin = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(spin) for _ in range(cores())]
    try:
        with table("Busy", "plain loop, ms", "`local` is faster by", "`ray` is faster by") as row:
            _against_plain_loop(row, "MNIST", WORKLOADS["MNIST"], turns=7)
    finally:
        for spinner in spinners:
            spinner.kill()


def cuda():
    """Needs a GPU, so it runs only when named."""
    with table("Work on CUDA", "plain loop, ms", "`local` is faster by") as row:
        for name, work in WORKLOADS.items():
            work = work | {"accelerator": "cuda"}
            plain = {"name": "peers.paced_plain_loop", "threads": 1, **work}
            ms = in_turns({"plain": plain, "local": _ours("local", **work)}, turns=5)
            row(name, ms["plain"].median(), _faster(ms["plain"], ms["local"]))
