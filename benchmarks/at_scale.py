"""Each feature at its usual size and at ten times, and the largest jobs."""

import json

import numpy as np
import pandas as pd
from harness import (
    HERE,
    THREADS,
    command_alone,
    command_peak,
    command_s,
    flags,
    probe,
    scratch,
    table,
)

from fl_ris.settings.names import BUILT_IN

EXAMPLES = HERE.parent / "examples"
MNIST = {"task": "mnist", "scheme": "II", "snr_db": 0, "rounds": 40}
ARRAY = {"scheme": "zero-forcing", "antennas": 4, "elements": 64, "direct_loss_db": 20}
RIDGE = {"task": "ridge", "scheme": "gbma", "snr_db": None, "devices": 10_000}
VOTES = {"scheme": "inversion", "subcarriers": 1000, "codec": "sign"}
CLIENT = {"client": f"{EXAMPLES}/message_client.py:app", "devices": 4}
K, D = ("K", {"devices": 200}), ("D", {"task": "mnist(hidden=300)"})
FEATURES = [  # its name and settings; the size that grows, and its settings
    ("II", {}, *K),
    ("II", {}, *D),
    ("II", {}, "N", {"elements": 2560}),
    ("II", {}, "batch", {"batch_size": 500}),
    ("5 local steps", {"local_steps": 5}, "steps", {"local_steps": 50}),
    ("`ridge`, 10,000 devices", RIDGE, "K", {"devices": 100_000}),
    ("`aligned`, `scramble`", {"scheme": "aligned", "codec": "scramble"}, *D),
    ("`top-k`", {"codec": "top-k"}, *D),
    ("`random-k`", {"codec": "random-k"}, *D),
    ("`strongest`, a half", {"selection": "strongest", "participation": 0.5}, *K),
    ("`zero-forcing`", ARRAY, *K),
    ("`zero-forcing`", ARRAY, "N", {"elements": 640}),
    ("`zero-forcing`", ARRAY, "R", {"antennas": 40}),
    ("`mmse`", ARRAY | {"scheme": "mmse"}, *K),
    ("`least-loss`", ARRAY | {"selection": "least-loss"}, *K),
    ("`sign`, 1,000 subcarriers", VOTES, "subcarriers", {"subcarriers": 10_000}),
    ("`krum`", {"scheme": "krum"}, *K),
    ("own client", CLIENT, "K", {"devices": 40}),
]


def _by_command(values, out):
    stated = {name: value for name, value in values.items() if value is not None}
    return command_alone(*flags(stated), "--engine", "local", "--out", out)


def features():
    with scratch() as folder:
        file = str(folder / "channels.npz")
        command_s("save-channels", file, "--scheme", "II", "--rounds", 40)
        cases, names = [], []
        for name, own, size, larger in [*FEATURES, ("channels from a file", {"channel": file}, *D)]:
            usual = MNIST | own
            cases += [usual, usual | larger]
            names.append((name, size))
        distinct = list({json.dumps(case): case for case in cases}.values())
        local, ray = (probe("rounds", cases=distinct, engine=engine) for engine in ("local", "ray"))
        commands = [_by_command(case, folder / str(n)) for n, case in enumerate(distinct)]
    found = np.column_stack([commands, local, ray])[list(map(distinct.index, cases))]
    columns = ("whole command, s", "Python, ms", "`ray`, ms", "10 ×", "time: command")
    with table("Feature", *columns, "Python", "`ray`", "memory") as row:
        for (name, size), usual, larger in zip(names, found[::2], found[1::2], strict=True):
            row(name, *usual[[0, 2, 3]], size, *(larger / usual)[[0, 2, 3, 1]])


def schemes():
    names = list(BUILT_IN["scheme"])
    cases = [{"task": "mnist", "rounds": 100, "scheme": name, "power_dbm": 15} for name in names]
    turns = pd.DataFrame([probe("rounds", cases=cases, engine="local") for _ in range(3)])
    ms = dict(zip(names, turns.median(), strict=True))
    with table("Scheme", "ms a round", "over II's") as row:
        for name, value in ms.items():
            row(f"`{name}`", value, value / ms["II"])
    found = probe("search.zero_forcing", draws=12)
    with table("K = 40, R = 5, N = 40", "ms a draw", "η, median", "η, least") as row:
        row("`zero-forcing`", found["ms"], found["share"], found["least"])
        row("best of 50 long L-BFGS runs", found["peer_ms"], 1.0, 1.0)


def mse():
    usual = probe("trials", trials=40_000)
    peer = min(probe("peers.signal_level", trials=3000, threads=threads) for threads in THREADS)
    cases = {
        "10 × trials": {"trials": 400_000},
        "10 × K": {"trials": 4000, "devices": 200},
        "10 × N": {"trials": 4000, "elements": 2560},
        "10 × D": {"trials": 40_000, "dimension": 238_600},
        "with `random-k`": {"trials": 1000, "codec": "random-k"},
        "with `random-k`, 10 × D": {"trials": 100, "codec": "random-k", "dimension": 238_600},
    }
    with table("Monte Carlo", "ms a trial", "over the usual", "peak MB") as row:
        row("`mse`, usual", usual["ms"], 1.0, usual["peak_mb"])
        row("NumPy at signal level", peer, peer / usual["ms"], "")
        for name, values in cases.items():
            found = probe("trials", **values)
            row(f"`mse`, {name}", found["ms"], found["ms"] / usual["ms"], found["peak_mb"])


def large():
    """ResNet-18 on CIFAR-10's first images, so that neither the data nor evaluation counts."""
    task, copy_bytes = f"{HERE / 'untuned.py'}:FewImages", 20 * 11_173_962 * 4
    work = {"task": f"{task}(model=resnet18)", "scheme": "II", "snr_db": 0}
    with scratch() as folder, table("ResNet-18", "peak GB", "with LeNet", "copies more") as row:
        for engine in ("local", "ray"):
            small, peak = (
                command_peak(*flags(values), "--rounds", 2, "--engine", engine, "--out", out)[1]
                for values, out in (
                    ({"task": task}, folder / engine),
                    (work, folder / engine / "r"),
                )
            )
            row(f"`{engine}`", peak / 1e9, small / 1e9, (peak - small) / copy_bytes)
    found = probe("outside_gradients", **work, checkpoint_every_s=10**6)
    whole, rest = found["round_s"], found["other_s"]
    print(f"Of a round's {whole:.1f} s on `local`, {rest:.2f} s are radio, messages and step.\n")


def tables():
    """Whole commands on measurements, and on small whole numbers."""
    rng = np.random.default_rng(0)
    kinds = {
        "50 measurements": rng.normal(size=(10_000, 50)).round(6),
        "784 pixels": rng.integers(0, 256, (1000, 784)) * (rng.random((1000, 784)) < 0.2),
    }
    columns = ("Table", "MB", "engine", "s", "peak GB of all processes")
    with scratch() as folder, table(*columns) as row:
        for name, cells in kinds.items():
            frame = pd.DataFrame(cells).assign(label=cells[:, 0] > 0)
            header, _, rows = frame.to_csv(index=False).partition("\n")
            for megabytes, engine in ((50, "local"), (500, "local"), (500, "ray")):
                file, out = folder / "t.csv", folder / f"{name} {megabytes} {engine}"
                file.write_text(f"{header}\n{rows * (1 + megabytes * 10**6 // len(rows))}")
                seconds, peak = command_peak("--task", file, "--engine", engine, "--out", out)
                row(name, megabytes, f"`{engine}`", seconds, peak / 1e9)
