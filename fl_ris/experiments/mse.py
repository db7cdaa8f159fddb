"""The aggregation error over a grid of settings, simulated beside theory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from fl_ris.aggregators import make_aggregator
from fl_ris.commands import command
from fl_ris.config import SettingsGrid, to_toml
from fl_ris.errors import InputError
from fl_ris.experiments.gradients import RealGradients, read_gradients
from fl_ris.montecarlo import measure
from fl_ris.runs.files import check_unused, locked, write_atomically, write_table
from fl_ris.runs.watcher import Watcher
from fl_ris.settings import Settings, Trials, merged
from fl_ris.updates import Updates


@command()
def mse(
    settings: Settings | None = None,
    /,
    *,
    out: str | Path | None = None,
    watcher: Watcher | None = None,
    **values: Any,
) -> pd.DataFrame:
    """The table of mse.csv. Any setting may be a list, which makes it an axis.

    `trials`, `placements`, `gradients` and `warmup_rounds` are as on the command line.
    """
    values = merged(settings, values)
    return measure_grid(values, Path(out) if out else None, watcher or Watcher(), RealGradients())


def measure_grid(
    values: Mapping[str, Any], out: Path | None, watcher: Watcher, real: RealGradients
) -> pd.DataFrame:
    """The table over placements. The folder also gets one with a row for each placement."""
    own = Trials(**{k: v for k, v in values.items() if k in Trials.model_fields and v is not None})
    values = {k: v for k, v in values.items() if k not in Trials.model_fields}
    given = read_gradients(own.gradients) if own.gradients else None
    if given and "geometry" not in values:
        values.setdefault("devices", len(given.devices))
    grid = SettingsGrid.of(values)
    points = list(map(grid.settings, grid.points))
    for settings in points:
        _check(settings, given, own)
    if out:
        check_unused(out)

    rows: list[dict[str, Any]] = []
    title = f"Points × placements × trials: {len(points)} × {own.placements} × {own.trials:,}"
    watcher.started({"title": title}, 0, len(points) * own.placements)
    for index, (point, settings) in enumerate(zip(grid.points, points, strict=True)):
        updates = given or real(settings, own.warmup_rounds)
        names = grid.cells(point, settings)
        for placement in range(own.placements):
            aggregator = make_aggregator(settings.replace(seed=settings.seed + placement))
            found = measure(aggregator, updates, own.trials).row()
            rows.append({"point": index, "placement": placement, **names, **found})
            watcher.advanced(len(rows))
    each = pd.DataFrame(rows)
    table = pd.DataFrame(
        [_over_placements(group, list(names)) for _, group in each.groupby("point")]
    )
    if out:
        _write(out, grid, own, table, each.drop(columns="point"))
    return table


def _check(settings: Settings, given: Updates | None, own: Trials) -> None:
    make_aggregator(settings)
    if given and settings.devices != len(given.devices):
        raise InputError(
            f"{own.gradients} has the shape {given.vectors.shape}, "
            f"but devices = {settings.devices} needs a row for each device"
        )
    if given and settings.power_sharing == "layers":
        raise InputError("power_sharing needs a task's gradients: a gradient file has no layers")
    if given and (settings.participation < 1 or settings.weighting != "equal"):
        raise InputError("a gradient file's rows all take part, with equal weights")
    if settings.client:
        raise InputError(
            "mse runs no client of your own; save its updates and give them as gradients"
        )


def _over_placements(rows: pd.DataFrame, names: list[str]) -> dict[str, Any]:
    """Medians, since the rare sender beside the RIS rules any mean."""
    medians = rows.drop(columns=["point", "placement", *names]).median(skipna=False).to_dict()
    if len(rows) > 1:
        middle = rows.sort_values("nmse").iloc[(len(rows) - 1) // 2 : len(rows) // 2 + 1]
        medians["nmse_stderr"] = (middle["nmse_stderr"] ** 2).sum() ** 0.5 / len(middle)
        medians |= {f"nmse_q{q}": rows["nmse"].quantile(q / 100) for q in (10, 25, 75, 90)}
    return {**{name: rows[name].iloc[0] for name in names}, **medians}  # type: ignore[dict-item]


def _write(
    out: Path, grid: SettingsGrid, own: Trials, table: pd.DataFrame, each: pd.DataFrame
) -> None:
    from fl_ris.plots.charts import save
    from fl_ris.plots.errors import overview

    with locked(out, new=True):
        write_atomically(out / "config.toml", to_toml(grid.values() | own.model_dump(mode="json")))
        write_table(out / "placements.csv", each)
        write_table(out / "mse.csv", table)
        save(out / "mse", [overview(table)])
