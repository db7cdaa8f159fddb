"""Selects by channel, but gives a device a bonus for each round that it has waited.

fl-ris --scheme II --participation 0.25 --selection examples/my_selection.py:Patient
"""

import numpy as np

import fl_ris


class Patient(fl_ris.Selection):
    db_per_round: float = 3.0  # an option: 0 selects by strength alone

    def select(self, candidates: fl_ris.Candidates) -> fl_ris.Selected:
        waited = candidates.state.get("waited", np.zeros(candidates.devices))
        score_db = 10 * np.log10(candidates.strength_mw) + self.db_per_round * waited
        chosen = np.argsort(-score_db)[: candidates.count]
        waited = waited + 1
        waited[chosen] = 0
        return fl_ris.Selected(
            chosen,
            state={"waited": waited},  # saved in the checkpoint
            metrics={"longest_wait": waited.max()},  # a column of metrics.csv
        )
