"""The folder of an mse: what was asked, and the rows that are done."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl_ris.runs.files import read_json, write_json
from fl_ris.runs.moving import found_again


@dataclass(frozen=True)
class MseFolder:
    path: Path

    @property
    def plan(self) -> Path:
        """A folder of format 1 has none, and is finished."""
        return self.path / "mse.json"

    @property
    def table(self) -> Path:
        return self.path / "mse.csv"

    def values(self) -> dict[str, Any]:
        return found_again(read_json(self.plan)["values"], self.path)

    def progress(self) -> tuple[list[dict[str, Any]], dict[str, dict[str, str]], list[str]]:
        """The rows of the placements that are done, each point's checksums, and the notes."""
        saved = read_json(self.plan) if self.plan.exists() else {"rows": [], "contents": {}}
        rows = [{k: float("nan") if v is None else v for k, v in r.items()} for r in saved["rows"]]
        return rows, saved["contents"], saved.get("notes", [])

    def save(
        self, values: dict[str, Any], rows: list[Any], contents: dict[str, Any], notes: list[str]
    ) -> None:
        write_json(
            self.plan, {"values": values, "rows": rows, "contents": contents, "notes": notes}
        )
