"""Commands from the start of their process to its end."""

import subprocess

import pandas as pd
from harness import HERE, command_alone, command_s, scratch, table

RELEASE_0_1_0 = "3ecfa62"


def start():
    with scratch() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE_0_1_0], cwd=HERE.parent)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        jobs = {
            "0.1.0": (folder, "ray"),
            "this version": (HERE.parent, "ray"),
            "this version, `--engine local`": (HERE.parent, "local"),
        }

        def seconds(checkout, engine):
            with scratch() as out:
                return command_s(
                    "--scheme", "I", "--engine", engine, "--out", out, checkout=checkout
                )

        found = pd.DataFrame([{n: seconds(*job) for n, job in jobs.items()} for _ in range(5)][1:])
    with table("`run_sim.py --scheme I`", "s", "faster by", "least", "most") as row:
        for name in jobs:
            ratios = found["0.1.0"] / found[name]
            row(name, found[name].median(), ratios.median(), ratios.min(), ratios.max())


def sweep():
    grid = ["sweep", "--task", "mnist", "--scheme", "I,II", "--power-dbm", "0,15"]
    grid += ["--seed", "0,1,2,3,4,5", "--rounds", 1500]
    with scratch() as folder, table("24 MNIST runs", "s", "over the sweep on Ray") as row:
        parallel = command_s(*grid, "--out", folder / "a")
        serial = command_s(*grid, "--engine", "local", "--out", folder / "b", one_core=True)
        row("on Ray", parallel, 1.0)
        row("in turn, in one process on one core", serial, serial / parallel)
        first, second = (
            [path.read_bytes() for path in sorted(folder.glob(f"{name}/runs/*/model.pt"))]
            for name in "ab"
        )
        row("the same models, bit for bit", "yes" if first and first == second else "NO", "")


def commands():
    """On `local`, since Ray's start would hide how they grow."""

    def jobs(times, out):
        local, seeds = ("--engine", "local"), ",".join(map(str, range(2 * times)))
        ridge = ("--task", "ridge", "--scheme", "gbma,ideal", "--rounds", 50, "--seed", seeds)
        asked = ("--scheme", "II", "--find", "power-dbm", "--within", 0.02, "--seed", "0,1")
        return {
            ("train", "rounds"): (*local, "--rounds", 500 * times, "--out", out / "run"),
            ("resume", "rounds before"): (out / "run", "--rounds", 500 * times + 1),
            ("sweep", "runs"): (*local, *ridge, "--out", out / "sweep"),
            ("report", "runs"): (out / "sweep", "--out", out / "report"),
            ("plan", "rounds"): (*local, *asked, "--rounds", 30 * times, "--out", out / "plan"),
            ("mse", "trials"): ("--trials", 10_000 * times, "--out", out / "mse"),
            ("save-channels", "rounds"): (out / "c.npz", "--rounds", 500 * times),
        }

    with scratch() as first, scratch() as second:
        usual, larger = (
            {key: command_alone(key[0], *words) for key, words in jobs(times, out).items()}
            for times, out in ((1, first), (10, second))
        )
    with table("Command", "s", "10 ×", "time", "memory") as row:
        for (name, size), (seconds, peak) in usual.items():
            more_s, more_bytes = larger[name, size]
            row(f"`{name}`", seconds, size, more_s / seconds, more_bytes / peak)
        row("`--help`", min(command_s("--help") for _ in range(3)), "", "", "")
