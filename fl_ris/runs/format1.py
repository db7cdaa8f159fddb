"""The settings of a folder of format 1, in today's terms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fl_ris.settings.names import Name

ADDED_SINCE = {"selection": "uniform", "codec": "none"}
# With these options, a data file is read as it was for the rounds that are done.
_DATA_OPTIONS = {"header": "true", "keep": "*", "predict": "classes", "case": "merge"}


def migrated_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    name = Name.parse(str(values.get("task", "")))
    if not name.is_data:
        return dict(values)
    options = tuple((dict(name.options) | _DATA_OPTIONS).items())
    return {**values, "task": str(replace(name, options=options))}
