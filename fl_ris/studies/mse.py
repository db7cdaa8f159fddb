"""The aggregation error over a grid of settings, simulated beside theory."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from fl_ris.aggregation.round import Aggregator
from fl_ris.analysis import effects
from fl_ris.analysis.montecarlo import measure
from fl_ris.errors import InputError
from fl_ris.radio.updates import Updates
from fl_ris.runs.files import locked, write_atomically, write_table
from fl_ris.runs.identity import Identity, file_checksum, identity_of
from fl_ris.runs.mse_folder import MseFolder
from fl_ris.runs.watcher import Watcher
from fl_ris.settings import Settings
from fl_ris.settings.grids import SettingsGrid
from fl_ris.settings.groups import COMPUTING, GROUPS, Trials, lists_settings
from fl_ris.settings.settings import merged
from fl_ris.settings.toml_files import to_toml
from fl_ris.studies.axes import check_axes, notes_on_equal_rows, unread_by_all
from fl_ris.studies.gradients import RealGradients, read_gradients
from fl_ris.system.commands import command
from fl_ris.system.interrupts import interruptible, uninterrupted

_SAVE_EVERY_S = 1.0
_CONVERGED = "the task converges within the warm-up, so the gradients are those of its first round"
_SELECTED = (
    "the error is against the selected devices' mean, so it omits what leaving others out costs"
)


@lists_settings(Trials, *GROUPS)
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


def resume_mse(path: Path, changes: Mapping[str, Any], watcher: Watcher) -> pd.DataFrame:
    if not (folder := MseFolder(path)).plan.exists():
        raise InputError(f"{path} holds a finished mse; there is nothing to resume")
    for name in sorted(changes.keys() - COMPUTING):
        raise InputError(f"{name} cannot change in a resumed mse")
    return measure_grid(folder.values() | dict(changes), path, watcher, RealGradients(), new=False)


def measure_grid(
    values: Mapping[str, Any],
    out: Path | None,
    watcher: Watcher,
    real: RealGradients,
    new: bool = True,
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
    use: effects.Use = "mse of a file" if given else "mse"
    check_axes(grid, points, use)
    measuring = _Measuring(grid, own, given, real, watcher)
    if out:
        with interruptible(), locked(out, new):
            measuring.run_in(MseFolder(out))
    else:
        measuring.run(on_progress=lambda: None)

    table = measuring.table()
    idle = unread_by_all(points, [name for name in points[0].changed() if name in grid.fixed], use)
    table.attrs["notes"] = [effects.no_effect(points[0], name, use) for name in idle]
    table.attrs["notes"] += list(measuring.remarks)
    table.attrs["notes"] += notes_on_equal_rows(table, grid.axes, ["nmse", "bias"])
    for note in table.attrs["notes"]:
        watcher.warn(note)
    return table


@dataclass
class _Measuring:
    grid: SettingsGrid
    own: Trials
    given: Updates | None
    real: RealGradients
    watcher: Watcher
    rows: list[dict[str, Any]] = field(default_factory=list)  # one for each point and placement
    contents: dict[str, dict[str, str]] = field(default_factory=dict)  # by the point's number
    remarks: dict[str, None] = field(default_factory=dict)

    def run(self, on_progress: Callable[[], None]) -> None:
        """Measure what `rows` lacks."""
        grid, own, watcher = self.grid, self.own, self.watcher
        title = (
            f"Points × placements × trials: {len(grid.points)} × {own.placements} × {own.trials:,}"
        )
        watcher.started(title, len(self.rows), len(grid.points) * own.placements)
        for row in range(len(self.rows), len(grid.points) * own.placements):
            index, placement = divmod(row, own.placements)
            settings = grid.settings(point := grid.points[index])
            updates, has_converged = (
                (self.given, False) if self.given else self.real(settings, own.warmup_rounds)
            )
            aggregator = Aggregator(
                settings.replace(seed=settings.seed + placement, round_correlation=0)
            )
            remarks = [_CONVERGED] * has_converged + [_SELECTED] * (
                not aggregator.selector.takes_all
            )
            self.remarks |= dict.fromkeys(remarks + aggregator.notes(own.trials))
            found = measure(aggregator, updates, own.trials).row()
            if placement == 0:
                self.contents[str(index)] = self._contents(settings)
            self.rows.append(
                {"point": index, "placement": placement, **grid.cells(point, settings), **found}
            )
            on_progress()
            watcher.advanced(len(self.rows))

    def run_in(self, folder: MseFolder) -> None:
        """Go on from what the folder holds. However it ends, what is finished is kept."""
        self.rows, self.contents, notes = folder.progress()
        self.remarks = dict.fromkeys(notes)
        for index, contents in self.contents.items():
            now = self._contents(self.grid.settings(self.grid.points[int(index)]))
            Identity({}, contents).check_that_it_is_still(Identity({}, now), folder.path)
        values, saved_at = self.grid.values() | self.own.model_dump(mode="json"), time.monotonic()

        def save_now_and_then() -> None:
            nonlocal saved_at
            if time.monotonic() > saved_at + _SAVE_EVERY_S + len(self.rows) / 1000:
                folder.save(values, self.rows, self.contents, list(self.remarks))
                saved_at = time.monotonic()

        try:
            self.run(save_now_and_then)
        finally:
            if self.rows:
                with uninterrupted():
                    folder.save(values, self.rows, self.contents, list(self.remarks))
                    write_atomically(folder.path / "config.toml", to_toml(values))
                    self._write_tables(folder)

    def _contents(self, settings: Settings) -> dict[str, str]:
        contents = identity_of(settings, with_data=not self.given).contents
        if self.own.gradients:
            contents[f"gradient: {self.own.gradients.name}"] = file_checksum(self.own.gradients)
        return contents

    def table(self) -> pd.DataFrame:
        """Of the points that are done."""
        names = list(dict.fromkeys(["scheme", *self.grid.axes]))
        points = pd.DataFrame(self.rows).groupby("point")
        done = [rows for _, rows in points if len(rows) == self.own.placements]
        return pd.DataFrame([_over_placements(rows, names) for rows in done])

    def _write_tables(self, folder: MseFolder) -> None:
        from fl_ris.plots.charts import save
        from fl_ris.plots.errors import overview

        write_table(folder.path / "placements.csv", pd.DataFrame(self.rows).drop(columns="point"))
        if len(table := self.table()):
            write_table(folder.table, table)
            save(folder.path / "mse", [overview(table)])


def _check(settings: Settings, given: Updates | None, own: Trials) -> None:
    Aggregator(settings)
    if given and settings.devices != len(given.devices):
        raise InputError(
            f"{own.gradients} has the shape {given.vectors.shape}, "
            f"but devices = {settings.devices} needs a row for each device"
        )
    if given and settings.power_sharing == "layers":
        raise InputError("power_sharing needs a task's gradients: a gradient file has no layers")
    if given and settings.weighting != "equal":
        raise InputError("a gradient file's rows have equal weights")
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
