"""Figures 3 to 7 of the RIS paper: the aggregation error."""

import math

import numpy as np
import pandas as pd

from fl_ris.plots.charts import Chart
from fl_ris.plots.errors import error_chart
from fl_ris.studies.figures.study import Study, listed, one, slope, where

PROPOSED = ["I", "II"]
BASELINES = ["bev-random", "bev-rr"]
_QUIET_DBM = 45  # where noise no longer rules


def _caption(study: Study, subject: str) -> str:
    return (
        f"{subject} Lines are theory and markers simulation: medians over {study.placements} "
        f"placements, on {study.mnist} gradients of round 300. Interferers send at P too."
    )


def _by_power(table: pd.DataFrame, x: str, *by: str) -> list[Chart]:
    return [
        error_chart(rows, x, by, f"P = {dbm:g} dBm") for dbm, rows in table.groupby("power_dbm")
    ]


def claim_theory_matches(study: Study, part: str) -> None:
    """Each point's placements are pooled, so that its deviation is close to normal."""
    rows = study.each_placement(part).dropna(subset="nmse_theory")
    axes = list(rows.columns[1 : list(rows.columns).index("nmse")])
    rows = rows.assign(
        off=rows["nmse"] / rows["nmse_theory"] - 1,
        variance=(rows["nmse_stderr"] / rows["nmse_theory"]) ** 2,
    )
    points = rows.groupby(axes, dropna=False)[["off", "variance"]].sum()
    worst = (points["off"].abs() / points["variance"] ** 0.5).max()
    study.claim(
        "Simulation matches the closed form (Theorem 3), within 4 standard errors",
        f"at worst {worst:.1f} standard errors and "
        f"{points['off'].abs().max() / study.placements:.1%} "
        f"over {len(points)} points",
        worst < 4,
    )


def fig3(study: Study) -> None:
    table = study.mse(
        "elements",
        scheme=PROPOSED + BASELINES,
        power_dbm=[0, 15, _QUIET_DBM],
        elements=study.size([16, 32, 64, 128, 256, 512, 1024], [16, 64, 256, 1024]),
    )
    study.figure(
        _caption(study, "NMSE against the RIS's size."), _by_power(table, "elements"), table
    )
    claim_theory_matches(study, "elements")
    for part, exponent in (("computation", -1), ("interference", -1), ("noise", -2)):
        slopes = {
            s: slope(where(table, scheme=s, power_dbm=0), "elements", f"simulated_{part}")
            for s in PROPOSED
        }
        study.claim(
            f"The {part} error falls as N^{exponent} (Remark 1)",
            f"simulated exponent: {listed(slopes, '.2f')}",
            all(abs(value - exponent) < 0.1 for value in slopes.values()),
        )
    for dbm in (0, _QUIET_DBM):
        found = slope(where(table, scheme="bev-random", power_dbm=dbm), "elements", "nmse")
        study.claim(
            f"Random phases gain nothing from N, at {dbm} dBm",
            f"exponent {found:.2f}",
            found > -0.1,
        )


def fig4(study: Study) -> None:
    table = study.mse(
        "power",
        scheme=PROPOSED,
        elements=[64, 256, 1024],
        power_dbm=study.size(list(range(-10, 61, 10)), [0, 10, 30, 50, 60]),
    )
    chart = error_chart(table, "power_dbm", ["elements"])
    study.figure(_caption(study, "NMSE against the power."), [chart], table)
    claim_theory_matches(study, "power")

    def gains(before: dict[str, int], after: dict[str, int]) -> dict[str, float]:
        return {
            s: one(table, "nmse", scheme=s, **before) / one(table, "nmse", scheme=s, **after)
            for s in PROPOSED
        }

    floor = gains({"elements": 256, "power_dbm": 50}, {"elements": 256, "power_dbm": 60})
    study.claim(
        "The MSE has a floor in P (Remark 2)",
        f"from 50 to 60 dBm it falls by a factor of {listed(floor)}",
        max(floor.values()) < 1.1,
    )
    start = {"elements": 256, "power_dbm": 0}
    by_size, by_power = (
        gains(start, start | {"elements": 1024}),
        gains(start, start | {"power_dbm": 10}),
    )
    study.claim(
        "Raising N helps more than raising P (Remark 2)",
        f"at 0 dBm, 4 times N divides it by {listed(by_size)}; 10 times P by {listed(by_power)}",
        all(by_size[s] > by_power[s] for s in PROPOSED),
    )


def fig5(study: Study) -> None:
    counts = study.size([5, 10, 20, 30, 40, 60], [5, 20, 60])
    table = study.mse(
        "devices", scheme=PROPOSED + BASELINES, power_dbm=[0, _QUIET_DBM], devices=counts
    )
    study.figure(
        _caption(study, "NMSE against the number of devices."), _by_power(table, "devices"), table
    )
    claim_theory_matches(study, "devices")
    for dbm in (0, _QUIET_DBM):
        slopes = {
            s: slope(where(table, scheme=s, power_dbm=dbm), "devices", "nmse") for s in PROPOSED
        }
        study.claim(
            f"The NMSE falls with K, at {dbm} dBm",
            f"exponent in K from {counts[0]} to {counts[-1]}: {listed(slopes, '.2f')}",
            max(slopes.values()) < -0.1,
        )


def fig6(study: Study) -> None:
    counts = study.size([0, 1, 2, 5, 10, 20, 40], [0, 10, 40])
    table = study.mse(
        "interferers", scheme=PROPOSED + BASELINES, power_dbm=[0, _QUIET_DBM], interferers=counts
    )
    study.figure(
        _caption(study, "NMSE against the number of interferers."),
        _by_power(table, "interferers"),
        table,
    )
    claim_theory_matches(study, "interferers")
    for dbm in (0, _QUIET_DBM):
        few, many = (
            {
                s: one(table, "nmse", scheme=s, power_dbm=dbm, interferers=m)
                for s in PROPOSED + BASELINES
            }
            for m in (counts[0], counts[-1])
        )
        growth = {s: many[s] / few[s] for s in PROPOSED}
        study.claim(
            f"The NMSE grows with M, by more than 5%, at {dbm} dBm",
            f"from M = 0 to {counts[-1]}, by a factor of {listed(growth)}",
            min(growth.values()) > 1.05,
        )
        pair = {s: few[s] for s in PROPOSED}
        study.claim(
            f"I beats II at small M, at {dbm} dBm", f"M = 0: {listed(pair)}", few["I"] < few["II"]
        )
        study.claim(
            f"At large M, II beats I and both beat the baselines, at {dbm} dBm",
            f"M = {counts[-1]}: {listed(many)}",
            many["II"] < many["I"] < min(many[s] for s in BASELINES),
        )
    rows = where(study.each_placement("interferers"), power_dbm=0, interferers=10)
    for parts, winner, loser, name in (
        (["computation"], "I", "II", "Observation 1"),
        (["interference", "noise"], "II", "I", "Observation 2"),
    ):
        columns = [f"simulated_{part}" for part in parts]
        ratios = (
            where(rows, scheme=loser)[columns].to_numpy()
            / where(rows, scheme=winner)[columns].to_numpy()
        )
        wins = int((ratios > 1).all(axis=1).sum())
        study.claim(
            f"{winner} has the lower {' and '.join(parts)} error ({name})",
            f"in {wins} of {len(ratios)} placements; "
            f"{loser}'s is {np.median(ratios):.2f} times as large",
            wins >= 0.9 * len(ratios),
        )


def fig7(study: Study) -> None:
    sizes = study.size([16, 32, 64, 128, 256, 512, 1024], [64, 256, 1024])
    spans = {"none": 0.0, "±π/8": math.pi / 8, "±π/4": math.pi / 4, "±π/2": math.pi / 2}
    noisy = study.mse(
        "noise", scheme=PROPOSED, phase_noise_rad=list(spans.values()), elements=sizes
    )
    bits = study.mse("bits", scheme=PROPOSED, phase_bits=[1, 2, 3], elements=[256])
    names = {round(span, 6): name for name, span in spans.items()}
    noisy["error"] = noisy["phase_noise_rad"].round(6).map(names)
    panels = [
        error_chart(where(noisy, scheme=s), "elements", ["error"], f"Scheme {s}") for s in PROPOSED
    ]
    study.figure(
        _caption(study, "NMSE under RIS phase noise, at 0 dBm."), panels, pd.concat([noisy, bits])
    )
    claim_theory_matches(study, "noise")
    for cause, rows in (
        ("Phase noise of π/8", where(noisy, error="±π/8")),
        ("A 3-bit phase", where(bits, phase_bits=3)),
    ):
        cost = {
            s: one(rows, "nmse", scheme=s, elements=256)
            / one(noisy, "nmse", scheme=s, elements=256, error="none")
            for s in PROPOSED
        }
        study.claim(
            f"{cause} costs little (under 10%)",
            f"NMSE times {listed(cost)}",
            max(cost.values()) < 1.1,
        )
