"""The GBMA paper's experiments. The settings are ours."""

from typing import Any

import numpy as np
import pandas as pd

from fl_ris.plots.charts import Chart, Series
from fl_ris.plots.curves import over_seeds
from fl_ris.settings import Settings
from fl_ris.studies.figures.ris_learning import learning_chart
from fl_ris.studies.figures.study import Study, curves_table, listed, one, slope, where
from fl_ris.theory import gbma

_GAP = "optimality_gap"
_RADIOS = ["gbma", "fdm"]
_NODES = "Nodes N"


def _against_nodes(
    results: pd.DataFrame, column: str, scheme: str, label: str = "", variant: int = 0
) -> Series:
    by_nodes = where(results, scheme=scheme).groupby("devices")[column]
    band = (by_nodes.min(), by_nodes.max())
    return Series(label or scheme, band[0].index, by_nodes.mean(), scheme, variant, "both", band)


def _means(results: pd.DataFrame, column: str, scheme: str) -> "pd.Series[float]":
    return where(results, scheme=scheme).groupby("devices")[column].mean()


def _falls(values: "pd.Series[float]") -> bool:
    return bool((values.diff().iloc[1:] < 0).all())


def songs(study: Study) -> None:
    seeds, nodes = study.size(5, 2), study.size([100, 200, 500, 1000], [100, 500])
    results = study.sweep("nodes", seeds, task="songs", scheme=["ideal", *_RADIOS], devices=nodes)
    usual = where(results, devices=500)
    rounds = learning_chart(usual, "N = 500, step 0.05", _GAP)
    rounds.options["ylim"] = (1e-3, 100)
    panels = [
        rounds,
        Chart(
            _NODES,
            _GAP,
            [_against_nodes(results, _GAP, s) for s in _RADIOS],
            "After 300 rounds",
            "xy",
        ),
        _theorem_1(study, seeds),
    ]
    caption = (
        f"Ridge regression on the songs with E_N = 1/N: means over {seeds} seeds, and their range."
    )
    study.figure(caption, panels, curves_table(results, _GAP, "scheme", "devices"))
    final = {scheme: one(usual, _GAP, scheme=scheme) for scheme in _RADIOS}
    study.claim(
        "GBMA ends nearer the optimum than fdm at the same E_N",
        f"N = 500: {listed(final)}",
        final["gbma"] < final["fdm"],
    )
    uses = one(usual, "total_channel_uses", scheme="fdm") / one(
        usual, "total_channel_uses", scheme="gbma"
    )
    study.claim(
        "fdm takes N times the bandwidth", f"N = 500: {uses:g} times the channel uses", uses == 500
    )
    gaps = _means(results, _GAP, "gbma")
    study.claim(
        "GBMA's error falls as N grows",
        f"N = {listed(nodes, 'd')}: {listed(list(gaps))}",
        _falls(gaps),
    )


def _theorem_1(study: Study, seeds: int) -> Chart:
    """The bound holds only for a far smaller step than is useful, so it gets runs of its own."""
    from fl_ris.tasks.regression import Songs

    task, gain, rounds = Songs(), gbma.gain(), study.size(3000, 300)
    where_data: dict[str, Any] = {"data_dir": study.execution.get("data_dir")}
    problems = [
        task.problem(task.deal(Settings(task="songs", seed=s, **where_data)).train)
        for s in range(seeds)
    ]
    limit = min(gbma.strongly_convex_step_limit(problem, gain) for problem in problems)
    step, every = float(f"{limit / 2:.2g}"), rounds // 100
    runs = study.sweep(
        "bound",
        seeds,
        task="songs",
        scheme="gbma",
        learning_rate=step,
        rounds=rounds,
        eval_every=every,
    )
    measured = over_seeds(list(runs["metrics"]), _GAP, label="gbma", scheme="gbma")
    noise, steps = gbma.noise_power(500, 90, gbma.node_energy(500, 1)), np.asarray(measured.x)
    bounds = [
        gbma.strongly_convex_bound(p, gain, step, noise, float(np.linalg.norm(p.optimum)), steps)
        for p in problems
    ]
    margin = np.mean(bounds, axis=0) / measured.y
    study.claim(
        "The mean error stays under Theorem 1's bound, at the theorem's own step",
        f"step {step:g}: the bound is {margin.min():.3g} to {margin.max():.3g} times the error",
        margin.min() >= 1,
    )
    study.claim(
        "Theorem 1 covers the step 0.05 of the other runs",
        f"its limit is {limit:.2g}",
        limit > 0.05,
    )
    bound = Series("Theorem 1's bound", steps, np.mean(bounds, axis=0), "ideal", variant=1)
    return Chart("round", _GAP, [measured, bound], f"N = 500, step {step:g}", log="y")


def energy(study: Study) -> None:
    seeds, nodes = study.size(5, 1), study.size([100, 200, 500, 1000], [100, 1000])
    common: dict[str, Any] = {
        "task": "songs",
        "scheme": _RADIOS,
        "devices": nodes,
        "eval_every": 300,
    }
    laws = study.sweep("laws", seeds, energy_exponent=[0, 0.5, 1], **common)
    levels = [
        10.0**power for power in study.size(np.arange(-6, -0.9, 0.5), np.arange(-6, 0.0)).tolist()
    ]
    fixed = study.sweep("levels", study.size(3, 1), node_energy=levels, **common)
    target = 1.0
    needed = pd.DataFrame(
        {"scheme": scheme, "devices": count, "energy_mj": _energy_to_reach(runs, target)}
        for (scheme, count), runs in fixed.groupby(["scheme", "devices"], sort=False)
    )

    def by_law(column: str) -> list[Series]:
        return [
            _against_nodes(runs, column, scheme, f"{scheme}, E_N = N^{exponent - 2:g}", variant)  # type: ignore[operator]
            for scheme in _RADIOS
            for variant, (exponent, runs) in enumerate(laws.groupby("energy_exponent"))
        ]

    panels = [
        Chart(_NODES, _GAP, by_law(_GAP), "After 300 rounds", "xy"),
        Chart(_NODES, "energy_mj", by_law("total_energy_mj"), "Spent by all nodes", "xy"),
        Chart(
            _NODES,
            "energy_mj",
            [_against_nodes(needed, "energy_mj", s, variant=3) for s in _RADIOS],
            f"Needed for a gap of {target:g}",
            "xy",
        ),
    ]
    data = laws[["scheme", "devices", "energy_exponent", "seed", _GAP, "total_energy_mj"]]
    caption = (
        f"Energy laws on the songs, over {seeds} seeds. "
        "The last panel interpolates between fixed values of E_N."
    )
    study.figure(
        caption, panels, pd.concat([data, needed.rename(columns={"energy_mj": "needed_mj"})])
    )

    law = where(laws, energy_exponent=0.5)
    gaps, spent, split = (
        _means(law, _GAP, "gbma"),
        _means(law, "total_energy_mj", "gbma"),
        _means(law, _GAP, "fdm"),
    )
    sizes = f"N = {listed(nodes, 'd')}"
    totals = pd.Series([gbma.total_energy(count, 0.5) for count in nodes])
    study.claim(
        "With E_N = N^-1.5, GBMA's gap and its total energy N·E_N both fall as N grows",
        f"{sizes}: gap {listed(list(gaps))}; N·E_N {listed(list(totals))}",
        _falls(gaps) and _falls(totals),
    )
    study.claim(
        "With E_N = N^-1.5, the radiated energy E_N Σ‖g_n‖² falls too",
        f"{sizes}: {listed(list(spent))} mJ",
        _falls(spent),
    )
    study.claim(
        "With E_N = N^-1.5, fdm's gap does not fall",
        f"{sizes}: {listed(list(split))}",
        split.iloc[-1] >= split.iloc[0],
    )
    exponent = slope(
        _means(where(laws, energy_exponent=0), _GAP, "gbma").reset_index(), "devices", _GAP
    )
    study.claim(
        "With E_N = N^-2, the edge of the law, GBMA's gap stops falling",
        f"exponent in N: {exponent:.2f}",
        exponent > -0.2,
    )
    saving = _means(needed, "energy_mj", "fdm") / _means(needed, "energy_mj", "gbma")
    study.claim(
        f"GBMA needs less energy than fdm for a gap of {target:g}, and more so as N grows",
        f"{sizes}: fdm needs {listed(list(saving), '.0f')} times as much",
        saving.min() > 1 and _falls(-saving),
    )


def _energy_to_reach(runs: pd.DataFrame, target: float) -> float:
    """The total energy at which the mean final gap first crosses the target, or NaN."""
    means = runs.groupby("node_energy")[[_GAP, "total_energy_mj"]].mean().dropna()
    gaps, spent = np.log(means.to_numpy()).T
    crossings = np.flatnonzero((gaps[:-1] > np.log(target)) & (gaps[1:] <= np.log(target)))
    if not len(crossings):
        return np.nan
    around = [crossings[0] + 1, crossings[0]]
    return float(np.exp(np.interp(np.log(target), gaps[around], spent[around])))


def localization(study: Study) -> None:
    seeds, score = study.size(20, 4), "position_error_m"
    results = study.sweep("runs", seeds, task="localization", scheme=["ideal", *_RADIOS])
    chart = learning_chart(results, "200 sensors, E_N = 0.1", score, centre="median")
    caption = (
        f"Source localisation: medians over {seeds} seeds, in bands from the best to the worst."
    )
    study.figure(caption, [chart], curves_table(results, score, "scheme"))
    medians = results[score].fillna(np.inf).groupby(results["scheme"], sort=False).median()
    study.claim(
        "GBMA finds the source within 1 m, though the loss is not convex",
        f"median error in metres: {listed(medians)}",
        medians["gbma"] < 1,
    )
    study.claim(
        "GBMA ends nearer the source than fdm",
        f"fdm's median error is {medians['fdm'] / medians['gbma']:.1f} times as large",
        medians["gbma"] < medians["fdm"],
    )
