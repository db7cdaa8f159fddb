"""Groups runs that differ only in their seed, and compares the groups."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fl_ris.plots.curves import is_error
from fl_ris.runs.folder import FREE_SETTINGS, RunFolder
from fl_ris.settings.grids import distinct_cells

_MAX_LABEL = 70


@dataclass(frozen=True)
class Run:
    """A run as its folder tells it. Reading one imports none of the plug-ins that it names."""

    folder: RunFolder
    config: dict[str, Any]
    summary: dict[str, Any]

    @classmethod
    def read(cls, folder: RunFolder) -> "Run":
        return cls(folder, folder.values(), folder.summary())

    @property
    def is_finished(self) -> bool:
        return self.summary.get("status") == "finished"

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self.folder.metrics()


@dataclass(frozen=True)
class Group:
    label: str
    scheme: str
    context: str  # the settings apart from the scheme; groups that share it are compared
    runs: list[Run]

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.is_finished]

    def final(self, name: str) -> pd.Series:
        """A summary's value by seed."""
        values = {run.config["seed"]: run.summary.get(name) for run in self.finished}
        return pd.Series(values, dtype=float)


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """Runs with the same settings and the same plug-in files form a group.

    A repeat of a seed counts once, since it is no new evidence. If its score differs all the same,
    something else has changed, and it starts another group.
    """
    ignored = (FREE_SETTINGS - {"rounds", "data_dir"}) | {"seed"}
    names = dict.fromkeys(name for run in runs for name in run.config if name not in ignored)
    cells = {name: distinct_cells(name, (run.config.get(name) for run in runs)) for name in names}
    varying = [name for name in names if len(cells[name]) > 1]
    alike: dict[str, list[list[Run]]] = {}
    for run in sorted(runs, key=lambda run: not run.is_finished):
        versions = alike.setdefault(repr([run.config.get(name) for name in varying]), [])
        home = next((members for members in versions if _fits(run, members)), None)
        if home is None:
            versions.append([run])
        elif all(run.config["seed"] != member.config["seed"] for member in home):
            home.append(run)

    labels = Counter(v[0][0].config.get("label") for v in alike.values())
    groups = []
    for versions in alike.values():
        config = versions[0][0].config
        shown = {name: cells[name][repr(config.get(name))] for name in names}
        context = ", ".join(f"{n} {shown[n]}" for n in varying if n not in ("scheme", "label"))
        label = ", ".join(filter(None, [shown["scheme"], context]))
        if len(label) > _MAX_LABEL:  # the table's last column has it all
            label = f"{shown['scheme']}, as in {versions[0][0].folder.path}"
        if own := config.get("label"):
            label = own if labels[own] == 1 else f"{own}: {label}"
        for members in versions:
            folder = f" ({members[0].folder.path})" * (len(versions) > 1)
            groups.append(Group(label + folder, shown["scheme"], context, members))
    return groups


def _fits(run: Run, members: Sequence[Run]) -> bool:
    if not run.is_finished:
        return True
    score = run.summary["score"]
    twins = [m.summary.get(score) for m in members if m.config["seed"] == run.config["seed"]]
    agrees = np.allclose(
        np.array(twins, float), np.array(run.summary[score], float), rtol=1e-3, equal_nan=True
    )
    return bool(agrees) and run.summary.get("files") == members[0].summary.get("files")


def interval(values: Any) -> tuple[float, float]:
    """The mean, and the half-width of its 95% Student interval (NaN for a single value)."""
    from scipy.special import stdtrit

    values = np.asarray(values, float)
    if len(values) < 2:
        return float(values[0]) if len(values) else math.nan, math.nan
    stderr = values.std(ddof=1) / math.sqrt(len(values))
    return float(values.mean()), float(stdtrit(len(values) - 1, 0.975) * stderr)


def default_target(groups: Sequence[Group], score: str) -> float:
    """95% of the best mean final score, or twice the median one for an error."""
    finals = [group.final(score).mean() for group in groups if group.finished]
    return float(f"{2 * np.median(finals) if is_error(score) else 0.95 * max(finals):.2g}")


def rounds_to_target(run: Run, score: str, target: float) -> float:
    """The first evaluated round at which the score is as good as the target; else infinity."""
    scores = run.metrics[score]
    reached = run.metrics["round"][scores <= target if is_error(score) else scores >= target]
    return float(reached.iloc[0]) if len(reached) else math.inf


def compare(groups: Sequence[Group], score: str, target: float) -> pd.DataFrame:
    """A row for each group. Its difference is from the first group in the same context, seed by
    seed: runs with one seed meet the same placement, batches and fading."""
    references: dict[str, Group] = {}
    rows = []
    for group in groups:
        reference, finals = references.setdefault(group.context, group), group.final(score)
        paired: Any = (finals - reference.final(score)).dropna() if reference is not group else []
        reached = [rounds_to_target(run, score, target) for run in group.finished]
        rows.append(
            {
                "runs": group.label,
                "finished": f"{len(group.finished)} of {len(group.runs)}",
                score: _plus_minus(*interval(finals)),
                "paired difference": _plus_minus(*interval(paired), sign="+"),
                "from": reference.label if len(paired) else "",
                f"rounds to {target:g}": _rounds(float(np.median(reached))) if reached else "",
                "NMSE": group.final("nmse").median(),
                "theory": group.final("nmse_theory").median(),
                "channel uses": group.final("total_channel_uses").mean(),
                "energy (mJ)": group.final("total_energy_mj").mean(),
                **({} if group.context in group.label else {"settings": group.context}),
            }
        )
    return pd.DataFrame(rows)


def _plus_minus(mean: float, half_width: float, sign: str = "") -> str:
    if math.isnan(mean):
        return ""
    return f"{mean:{sign}.4g}" + ("" if math.isnan(half_width) else f" ± {half_width:.2g}")


def _rounds(rounds: float) -> str:
    return f"{rounds:g}" if math.isfinite(rounds) else "not reached"
