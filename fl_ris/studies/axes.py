"""Keeps a grid from giving equal rows that read as robustness."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fl_ris.analysis.effects import Use, no_effect, unread
from fl_ris.errors import InputError
from fl_ris.settings import Settings
from fl_ris.settings.grids import SettingsGrid
from fl_ris.settings.groups import COMPUTING

if TYPE_CHECKING:
    import pandas as pd


def unread_by_all(points: Sequence[Settings], names: Sequence[str], use: Use) -> Sequence[str]:
    for settings in points:
        if names:
            names = unread(settings, names, use)
    return names


def check_axes(grid: SettingsGrid, points: Sequence[Settings], use: Use) -> None:
    """Refuse an axis that no point reads."""
    for name in unread_by_all(points, grid.axes, use):
        raise InputError(f"{no_effect(points[0], name, use)}, so it cannot be an axis")


def notes_on_equal_rows(
    table: "pd.DataFrame", axes: Sequence[str], results: Sequence[str]
) -> list[str]:
    """An axis that is read may still change nothing at these values, or for some schemes."""
    if not results:
        return []
    notes, table = [], table.dropna(subset=list(results), how="all")
    for axis in (axis for axis in axes if axis not in {*COMPUTING, "label", "scheme", "seed"}):
        others = ["scheme", *(name for name in axes if name not in (axis, "scheme"))]
        alike = table.groupby(others, sort=False, dropna=False)[[axis, *results]].nunique()
        alike = alike[alike[axis] > 1]
        changes = alike[list(results)].gt(1).any(axis=1).groupby("scheme", sort=False).any()
        if schemes := list(changes.index[~changes]):
            notes.append(f"{axis} has no effect on the results of {', '.join(schemes)}")
    return notes
