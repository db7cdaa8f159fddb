"""Runs probes and commands in processes of their own, and prints tables."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil

from fl_ris.engines.processes import family
from fl_ris.system.machine import cores

HERE = Path(__file__).resolve().parent
THREADS = sorted({1, cores()})


@contextmanager
def probing(name, python=sys.executable, environment=None, **arguments):
    """A probe's process, as a function that asks it for its next answer."""
    command = [python, HERE / "probes.py", name, json.dumps(arguments)]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE.parent), str(HERE)])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command, env=variables | (environment or {}), stderr=log, **pipes
        ) as child,
    ):

        def ask():
            print(file=child.stdin, flush=True)
            if answer := child.stdout.readline():
                return json.loads(answer)
            log.seek(0)
            sys.exit(f"{name} {arguments} failed:\n{log.read()[-3000:]}")

        yield ask


def probe(name, **arguments):
    with probing(name, **arguments) as ask:
        return ask()


def in_turns(rivals, turns):
    """ms a round, [turns, rivals]. All stay alive and run for half a second each in turn, so that
    they meet the same moods of a shared machine. A first turn warms up."""
    with ExitStack() as stack:
        asks = {name: stack.enter_context(probing(**rival)) for name, rival in rivals.items()}
        found = [{name: ask() for name, ask in asks.items()} for _ in range(turns + 1)]
    return pd.DataFrame(found[1:])


def _command(arguments, checkout):
    variables = os.environ | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, checkout / "run_sim.py", *map(str, arguments)]
    return {"args": command, "env": variables, "cwd": checkout, "stdout": subprocess.DEVNULL}


def command_s(*arguments, one_core=False, checkout=HERE.parent):
    pin = (lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})) if one_core else None
    began = time.perf_counter()
    subprocess.run(**_command(arguments, checkout), check=True, preexec_fn=pin)
    return time.perf_counter() - began


def command_peak(*arguments):
    """The seconds, and the most bytes that its processes held together, shared pages once."""
    run, began, peak = psutil.Popen(**_command(arguments, HERE.parent)), time.perf_counter(), 0
    while run.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(process.memory_full_info().pss for process in family([run])))
        time.sleep(0.1)
    if run.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - began, peak


def command_alone(*arguments):
    """The seconds and the peak bytes of a command that starts no other process."""
    began, run = time.perf_counter(), subprocess.Popen(**_command(arguments, HERE.parent))
    _, run.returncode, usage = os.wait4(run.pid, 0)
    if run.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def flags(values):
    return [
        word for name, value in values.items() for word in (f"--{name.replace('_', '-')}", value)
    ]


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def shown(cell):
    return f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell)


@contextmanager
def table(*columns):
    def row(*cells):
        print("|", " | ".join(map(shown, cells)), "|", flush=True)

    row(*columns)
    row(*["---"] * len(columns))
    yield row
    print()
