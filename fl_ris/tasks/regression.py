"""Ridge regression with one row on each device: (27) of the GBMA paper."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from fl_ris.errors import InputError
from fl_ris.randomness import stream
from fl_ris.settings import Settings, task_defaults
from fl_ris.settings.task_defaults import Values
from fl_ris.system.machine import require_memory
from fl_ris.system.tables import Table
from fl_ris.tasks.base import OneRowEach, loaded_data, per_example, standardised
from fl_ris.tasks.downloads import locate
from fl_ris.tasks.examples import Examples, Federation, Shards
from fl_ris.theory import gbma

_SONG_FEATURES = 90
_SONGS_URL = (
    "https://archive.ics.uci.edu/ml/machine-learning-databases/00203/YearPredictionMSD.txt.zip"
)


class Ridge(OneRowEach):
    """f_n(θ) = (x_nᵀθ - y_n)²/2 + λ‖θ‖²/2, from θ = 0. The score is the gap F(θ) - F*."""

    defaults: ClassVar[Values] = task_defaults.RIDGE

    regularisation: float = Field(default=0.5, ge=0, description="λ.")

    @property
    def dimension(self) -> int:
        return _SONG_FEATURES

    @property
    def weight_decay(self) -> float:
        return self.regularisation

    def model(self) -> nn.Module:
        model = nn.Linear(self.dimension, 1, bias=False)
        nn.init.zeros_(model.weight)
        return model

    @per_example
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs[:, 0] - targets).square() / 2

    def problem(self, rows: Examples) -> gbma.Problem:
        """The optimum and the constants of the devices' rows."""
        return _problem(rows, self.regularisation)

    def evaluate(self, model: nn.Module, test: Examples) -> dict[str, float]:
        theta = next(model.parameters())[0].detach().cpu().numpy()
        return {"optimality_gap": self.problem(test).gap(theta)}


@lru_cache(maxsize=1)
def _problem(rows: Examples, regularisation: float) -> gbma.Problem:
    return gbma.ridge_problem(rows.inputs.cpu().numpy(), rows.targets.cpu().numpy(), regularisation)


class SyntheticRidge(Ridge):
    """x and the true θ are standard normal, and y = xᵀθ plus unit noise."""

    features: int = Field(90, ge=1, le=10_000, description="The length of x.")

    @property
    def dimension(self) -> int:
        return self.features

    def deal(self, settings: Settings) -> Federation:
        shape = (settings.devices, self.features + 1)
        require_memory(40 * shape[0] * shape[1], f"{shape[0]:,} rows of {self.features:,} features")
        truth = stream(settings.seed, "ridge truth").standard_normal(self.features)
        draws = stream(settings.seed, "ridge rows").standard_normal(shape, dtype=np.float32)
        rows = Examples.of(draws[:, 1:], draws[:, 1:] @ truth + draws[:, 0])
        return Federation(rows, rows, Shards.one_each(settings.devices))


class Songs(Ridge):
    """A song's year from 90 audio features: UCI's YearPredictionMSD, of the Million Song Dataset.

    Features are standardised and years centred over the whole file; the seed picks the songs.
    """

    defaults: ClassVar[Values] = task_defaults.SONGS
    defaults_by_scheme: ClassVar[Mapping[str, Values]] = task_defaults.SONGS_BY_SCHEME

    def data(self, data_dir: Path | None) -> tuple[Any, Any]:
        def download(root: str) -> None:
            from torchvision.datasets.utils import download_and_extract_archive

            download_and_extract_archive(_SONGS_URL, root)

        (path,) = locate("the songs", ["YearPredictionMSD.txt"], _SONGS_URL, data_dir, download)
        table = read_songs(path)
        years, features = table[:, 0], table[:, 1:]
        songs = Examples.of(standardised(features, features), years - years.mean())
        return songs, songs

    def deal(self, settings: Settings) -> Federation:
        songs, _ = loaded_data(self, settings.data_dir)
        if settings.devices > len(songs):
            raise InputError(
                f"{settings.devices} devices need a song each, but the file has {len(songs)} rows"
            )
        rows = songs.take(
            stream(settings.seed, "songs").permutation(len(songs))[: settings.devices]
        )
        return Federation(rows, rows, Shards.one_each(settings.devices))


def read_songs(path: Path) -> Any:
    """[songs, 91]: the year, then the features. A first row of column names is skipped."""
    table, width = Table(path), 1 + _SONG_FEATURES
    songs = []
    for index, (line, cells) in enumerate(table.rows()):
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise table.error(line, f"expected a year and 90 features, found {len(cells)} values")
        if index == 0 and all(any(map(str.isalpha, cell)) for cell in cells[:width]):
            continue
        songs.append(np.array(table.numbers(cells[:width], line)))
    if not songs:
        raise InputError(f"{path} holds no songs")
    return np.stack(songs)
