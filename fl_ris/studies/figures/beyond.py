"""Past the papers: the scheme `aligned`, and where each scheme's promises stop."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fl_ris.analysis.measurement import is_biased
from fl_ris.plots.charts import Chart, HeatMap, Series
from fl_ris.settings.names import BUILT_IN
from fl_ris.studies.figures.ris_learning import lead, learning_chart, with_chance_for_diverged
from fl_ris.studies.figures.study import Study, curves_table, listed, one, slope, where

_OWN_NORMS, _STATISTICAL, _LAYERS = (
    "aligned(mode=own-norms)",
    "aligned(mode=statistical)",
    "aligned, layers",
)
_TARGETS = {0: 1.4, 15: 1.5, 30: 2.5}
_SCHEMES = [
    "I",
    "II",
    "aligned",
    "bev-rr",
    "bev-ro",
    "inversion",
    "cotaf",
    "median",
    "trimmed-mean",
    "krum",
]
_ANALOG = _SCHEMES[:7]
_IMPAIRMENTS: dict[str, dict[str, Any]] = {
    "none": {},
    "2-bit phases": {"phase_bits": 2},
    "Rician, factor 3": {"rician_factor": 3},
    "elements, r = 0.9": {"element_correlation": 0.9},
    "rounds, r = 0.99": {"round_correlation": 0.99},
    "direct path": {"direct_loss_db": 0},
    "estimates 20% off": {"estimation_error": 0.2},
    "shadowing, 8 dB": {"shadowing_db": 8},
}


def aligned(study: Study) -> None:
    powers = study.size([-15, 0, 15, 30, 45], list(_TARGETS))
    study.mse("error", scheme=["I", "II", _OWN_NORMS, _STATISTICAL, "aligned"], power_dbm=powers)
    study.mse("layers", scheme="aligned", power_sharing="layers", power_dbm=powers)
    rows = pd.concat(
        [study.each_placement("error"), study.each_placement("layers").assign(scheme=_LAYERS)]
    )
    nmse, stderr = (
        rows.pivot(index=["power_dbm", "placement"], columns="scheme", values=v)
        for v in ("nmse", "nmse_stderr")
    )
    rival = nmse[["I", "II"]].min(axis=1)
    variants = ["aligned", _LAYERS, _STATISTICAL, _OWN_NORMS]
    ratios = nmse[variants].rdiv(rival, axis=0).groupby("power_dbm")
    gains, low, high = ratios.median(), ratios.quantile(0.25), ratios.quantile(0.75)
    series = [
        Series(
            name,
            gains.index,
            gains[name],
            "aligned",
            index,
            "both",
            None if index else (low[name], high[name]),
        )
        for index, name in enumerate(variants)
    ]
    seeds, rounds = study.size(5, 1), study.size(1000, 500)
    results = study.sweep(
        "low-power",
        seeds,
        task=study.mnist,
        scheme=["ideal", "I", "II", "aligned"],
        power_dbm=-20,
        rounds=rounds,
        eval_every=20,
    )
    panels = [
        Chart(
            "power_dbm",
            "Better of I and II's NMSE / ours",
            series,
            f"Median of {study.placements} placements",
        ),
        learning_chart(results, f"P = -20 dBm, {seeds} seeds"),
    ]
    caption = (
        f"The gain of aligned on {study.mnist} gradients, with its quartiles, "
        "and learning at low power."
    )
    study.figure(
        caption, panels, pd.concat([rows, curves_table(results, "test_accuracy", "scheme")])
    )

    for dbm, target in _TARGETS.items():
        found = gains.loc[dbm]
        study.claim(
            f"aligned cuts the NMSE of the better of I and II by {target} or more, at {dbm} dBm",
            f"by {found['aligned']:.2f}; per-device norms alone give {found[_OWN_NORMS]:.2f}",
            found["aligned"] >= target,
        )
    spread = np.hypot(stderr["aligned"], stderr["I"].where(nmse["I"] < nmse["II"], stderr["II"]))
    study.claim(
        "aligned is never worse, beyond sampling error",
        f"the least gain in {len(nmse)} placements and powers is "
        f"{(rival / nmse['aligned']).min():.2f}",
        (nmse["aligned"] - rival <= 4 * spread).all(),
    )
    study.claim(
        "With power shared between layers, the gain is 2 or more at every power",
        f"at {listed(powers, 'd')} dBm: {listed(list(gains[_LAYERS]), '.2f')}",
        gains[_LAYERS].min() >= 2,
    )
    points, text = lead(with_chance_for_diverged(results), "aligned", "II")
    study.claim("At -20 dBm aligned ends 5 points of accuracy or more above II", text, points >= 5)


def robustness(study: Study) -> None:
    seeds, dbm = study.size(3, 1), 15
    common = {
        "task": study.mnist,
        "power_dbm": dbm,
        "rounds": study.size(500, 100),
        "eval_every": 500,
    }
    schemes, analog = (
        study.size(_SCHEMES, ["II", "aligned", "bev-rr", "median"]),
        study.size(_ANALOG, ["II", "aligned"]),
    )
    impairments = study.size(_IMPAIRMENTS, dict(list(_IMPAIRMENTS.items())[:3]))
    runs = {
        "attack": study.sweep(
            "attacks", seeds, scheme=schemes, attack=list(BUILT_IN["attack"]), **common
        ),
        "interferer_power_dbm": study.sweep(
            "jamming",
            seeds,
            scheme=schemes,
            interferer_power_dbm=study.size([5, 25, 35, 45, 55], [25, 45]),
            **common,
        ),
        "impairment": pd.concat(
            study.sweep(f"impairment-{n}", seeds, scheme=analog, **common, **values).assign(
                impairment=name
            )
            for n, (name, values) in enumerate(impairments.items())
        ),
    }
    runs = {axis: with_chance_for_diverged(results) for axis, results in runs.items()}
    accuracy = {
        axis: results.pivot_table("test_accuracy", "scheme", axis, sort=False)
        for axis, results in runs.items()
    }
    titles = ("Attack", "Interferer power (dBm)", "Impairment")
    caption = (
        f"Final test accuracy on {study.mnist}, with devices at {dbm} dBm: "
        f"means over {seeds} seeds. "
        "A run that diverged counts as 0.10. The digital rules have no radio to impair."
    )
    data = pd.concat(
        results[["scheme", axis, "seed", "status", "test_accuracy"]]
        for axis, results in runs.items()
    )
    study.figure(caption, list(map(HeatMap, accuracy.values(), titles)), data)

    by_attack = accuracy["attack"]
    blind = by_attack.drop(columns="channel-aware").loc[["II", "aligned"]].to_numpy()
    study.claim(
        "II and aligned learn equally well under every attack that is blind to the channel",
        f"accuracy {blind.min():.3f} to {blind.max():.3f}",
        np.ptp(blind) < 0.02,
    )
    aware = by_attack.loc["II"]
    study.claim(
        "II loses under 2 points to channel-aware interferers at N = 256",
        f"{aware['channel-aware']:.3f} against {aware['zero-gradient']:.3f}",
        aware["zero-gradient"] - aware["channel-aware"] < 0.02,
    )
    uses = one(runs["attack"], "total_channel_uses", scheme="median") / one(
        runs["attack"], "total_channel_uses", scheme="II"
    )
    study.claim(
        "Under the zero-gradient attack II beats the digital median, in fewer channel uses",
        f"{listed(by_attack['zero-gradient'][['II', 'median']], '.3f')}; "
        f"the median takes {uses:.0f} times the uses",
        by_attack["zero-gradient"]["II"] > by_attack["zero-gradient"]["median"] and uses > 1,
    )
    _bias(study, analog, impairments)


def _bias(study: Study, schemes: list[str], impairments: dict[str, dict[str, Any]]) -> None:
    common = {"power_dbm": 45, "trials": study.size(1000, 300)}
    impaired = pd.concat(
        study.mse(f"bias-{n}", scheme=schemes, **common, **values).assign(impairment=name)
        for n, (name, values) in enumerate(impairments.items())
    )
    sizes = study.size([64, 128, 256, 512, 1024], [64, 256, 1024])
    aware = study.mse(
        "aware", scheme=["I", "II", "aligned"], attack="channel-aware", elements=sizes, **common
    )
    maps = {
        v: impaired.pivot_table(v, "scheme", "impairment", sort=False)
        for v in ("nmse", "bias", "bias_stderr")
    }
    found = maps["bias"].where(is_biased(maps["bias"], maps["bias_stderr"]), 0)
    series = [
        Series(str(s), rows["elements"], rows["bias"], str(s), style="both")
        for s, rows in aware.groupby("scheme")
    ]
    panels: list[Chart | HeatMap] = [
        error_map := HeatMap(maps["nmse"], "NMSE", log=True, limits=(0.1, 100)),
        replace(
            error_map, table=found, title="Squared bias / ‖g‖² (0: none found)", limits=(0.01, 100)
        ),
        Chart("elements", "bias", series, "Channel-aware interferers", "xy"),
    ]
    caption = (
        "Error and bias at 45 dBm, where noise is small: "
        f"medians over {study.placements} placements."
    )
    study.figure(caption, panels, pd.concat([impaired, aware]), suffix="bias")
    slopes = {s: slope(where(aware, scheme=s), "elements", "bias") for s in ("I", "II")}
    study.claim(
        "Channel-aware interferers bias I and II, and the squared bias falls as 1/N",
        f"exponent {listed(slopes, '.2f')}; at N = 256, "
        f"II's is {one(aware, 'bias', scheme='II', elements=256):.2g} of ‖g‖²",
        all(abs(value + 1) < 0.1 for value in slopes.values()),
    )
    biased = [f"{value:.3g} ({name})" for name, value in found.loc["II"].items() if value]
    study.claim(
        "II stays unbiased under every impairment",
        f"squared bias: {', '.join(biased) or 'none found'}",
        not biased,
    )
