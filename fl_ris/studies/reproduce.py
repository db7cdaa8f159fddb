"""Makes figures, and checks the claims that go with them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fl_ris.engines import check_engine
from fl_ris.errors import InputError
from fl_ris.runs.files import check_unused, locked, read_json, write_json, write_table
from fl_ris.runs.watcher import Watcher
from fl_ris.settings import Settings
from fl_ris.settings.grids import plain_value
from fl_ris.studies.figures import airtime, array, gbma, ris_error, ris_learning, robustness
from fl_ris.studies.figures.study import Study
from fl_ris.studies.gradients import RealGradients
from fl_ris.studies.reports.page import Section, write_page
from fl_ris.system.commands import command
from fl_ris.system.interrupts import interruptible

EXECUTION = ("data_dir", "accelerator", "engine", "ray_address")
PRESETS: dict[str, tuple[Callable[[Study], None], str]] = {  # with the data that each needs
    "fig3": (ris_error.fig3, "mnist"),
    "fig4": (ris_error.fig4, "mnist"),
    "fig5": (ris_error.fig5, "mnist"),
    "fig6": (ris_error.fig6, "mnist"),
    "fig7": (ris_error.fig7, "mnist"),
    "fig8": (ris_learning.fig8, "mnist"),
    "fig9": (ris_learning.fig9, "cifar10"),
    "gbma-songs": (gbma.songs, "songs"),
    "gbma-energy": (gbma.energy, "songs"),
    "gbma-localization": (gbma.localization, "localization"),
    "array": (array.array, "fashion-mnist"),
    "rivals": (array.rivals, "mnist"),
    "aligned": (airtime.aligned, "mnist"),
    "aligned-cifar10": (airtime.aligned_cifar10, "cifar10"),
    "robustness": (robustness.robustness, "mnist"),
}


@command()
def reproduce(
    *names: str,
    out: str | Path,
    quick: bool = False,
    watcher: Watcher | None = None,
    **execution: Any,
) -> pd.DataFrame:
    """Make the named figures in the new folder `out`, and return the table of claims.csv."""
    if not names or (unknown := [name for name in names if name.lower() not in (*PRESETS, "all")]):
        problem = f"unknown figure {unknown[0]!r}" if names else "name a figure"
        raise InputError(f"{problem}; choose from {', '.join(PRESETS)}, all")
    chosen = [preset for preset in PRESETS if {preset, "all"} & {name.lower() for name in names}]
    check_unused(Path(out))
    return _run(Path(out), chosen, quick, execution, watcher or Watcher(), new=True)


def resume_reproduction(path: Path, changes: Mapping[str, Any], watcher: Watcher) -> pd.DataFrame:
    plan = read_json(path / "reproduce.json")
    execution, clothes = {**plan["execution"], **changes}, plan.get("clothes")
    return _run(path, plan["names"], plan["quick"], execution, watcher, False, clothes)


def _clothes_at_hand(settings: Settings, watcher: Watcher) -> str:
    from fl_ris.studies.running import check_task

    try:
        check_task(settings.replace(task="fashion-mnist"))
    except InputError as error:
        check_task(settings.replace(task="mnist"))
        watcher.warn(f"MNIST takes the place of Fashion-MNIST: {error}")
        return "mnist"
    return "fashion-mnist"


def _run(
    out: Path,
    names: Sequence[str],
    quick: bool,
    given: Mapping[str, Any],
    watcher: Watcher,
    new: bool,
    clothes: str | None = None,
) -> pd.DataFrame:
    from fl_ris.studies.running import check_task

    if fixed := sorted(given.keys() - set(EXECUTION)):
        raise InputError(
            f"a figure fixes {', '.join(fixed)}; only {', '.join(EXECUTION)} can be set"
        )
    settings = Settings(**given)
    check_engine(settings)
    execution = {name: plain_value(name, None, settings) for name in settings.given()}
    tasks = dict.fromkeys(PRESETS[name][1] for name in names)
    for task in tasks.keys() - {"fashion-mnist"}:
        check_task(settings.replace(task="mnist-5k" if quick and task == "mnist" else task))
    if "fashion-mnist" in tasks and not quick:
        clothes = clothes or _clothes_at_hand(settings, watcher)

    with interruptible(), locked(out, new):
        plan = {"names": names, "quick": quick, "execution": execution, "clothes": clothes}
        write_json(out / "reproduce.json", plan)
        gradients, sections, claims = RealGradients(), [], []
        for name in names:
            watcher.started(f"== {name}", 0, 1)
            study = Study(name, out, quick, execution, watcher, gradients, clothes or "mnist-5k")
            PRESETS[name][0](study)
            table = pd.DataFrame(study.claims).drop(columns="figure")
            sections += [*study.sections, Section(f"{name}: claims", table=table)]
            claims += study.claims
            write_table(out / "claims.csv", pd.DataFrame(claims))
            write_page(out, f"fl-ris: {', '.join(names)}" + " (quick)" * quick, sections)
    return pd.DataFrame(claims)
