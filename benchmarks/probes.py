"""Single measurements. Each runs in a process of its own: `probes.py NAME JSON`.

It answers in a line of JSON for each line that it reads.
"""

import json
import os
import resource
import sys
import time
from contextlib import ExitStack, suppress

TURN_S, WARM_UP = 0.5, 3


class Pacer:
    """Called after each round. Answers with a turn's ms a round, and waits for the next turn."""

    def __init__(self):
        self._rounds, self._began = 0, time.perf_counter()

    def __call__(self):
        self._rounds += 1
        if (spent_s := time.perf_counter() - self._began) > TURN_S:
            answer(1e3 * spent_s / self._rounds)
            if not sys.stdin.readline():
                raise KeyboardInterrupt
            self.__init__()


def _train(after_round, **values):
    import fl_ris
    from fl_ris.runs.watcher import Watcher

    class Clock(Watcher):
        def advanced(self, done, score="", value=None):
            after_round()

    fl_ris.train(**{"engine": "local", "eval_every": values["rounds"], **values}, watcher=Clock())


def paced_rounds(pace, callers_ray=None, **values):
    """Whole rounds, with their records and checkpoints. A caller's Ray has no short cut."""
    if callers_ray:
        import ray

        ray.init(address="local", include_dashboard=False, _temp_dir=callers_ray)
    _train(pace, rounds=10**6, **values)


def rounds(cases, engine):
    """Each case's ms a round, in the steady state."""
    import numpy as np

    from fl_ris.engines.ray_session import ray_session

    found = []
    with ExitStack() as stack:
        if engine == "ray":
            stack.enter_context(ray_session(None))
        for values in cases:
            stamps = []
            _train(lambda s=stamps: s.append(time.perf_counter()), engine=engine, **values)
            found.append(1e3 * np.diff(stamps[WARM_UP - 1 : -1]).mean())
    return found


def outside_gradients(**values):
    """The seconds of a run's second round on `local`, and those that are not the gradients'."""
    from fl_ris.clients import Trainer

    updates, spent, stamps = Trainer.updates, [], []

    def timed(*arguments):
        began, reply = time.perf_counter(), updates(*arguments)
        spent.append(time.perf_counter() - began)
        return reply

    def after_round():
        stamps.append(time.perf_counter())
        if len(stamps) == 2:
            raise KeyboardInterrupt

    Trainer.updates = timed
    with suppress(KeyboardInterrupt):
        _train(after_round, rounds=3, **values)
    return {"round_s": stamps[1] - stamps[0], "other_s": stamps[1] - stamps[0] - spent[1]}


def trials(trials, devices=20, dimension=23_860, **values):
    import numpy as np

    from fl_ris import Settings
    from fl_ris.aggregation.round import Aggregator
    from fl_ris.analysis.montecarlo import measure
    from fl_ris.radio.updates import Updates

    updates = Updates.of(np.random.default_rng(0).standard_normal((devices, dimension), np.float32))
    aggregator = Aggregator(Settings(**{"scheme": "II", "devices": devices, **values}))
    began = time.perf_counter()
    measure(aggregator, updates, trials)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "ms": 1e3 * (time.perf_counter() - began) / trials,
        "peak_mb": peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
    }


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever else is printed goes to the log

    def answer(value):
        print(json.dumps(value), file=answers, flush=True)

    name, arguments = sys.argv[1], json.loads(sys.argv[2])
    module, _, function = name.rpartition(".")
    probe = getattr(__import__(module), function) if module else globals()[name]
    sys.stdin.readline()
    with suppress(KeyboardInterrupt):
        answer(probe(Pacer(), **arguments) if "paced" in name else probe(**arguments))
