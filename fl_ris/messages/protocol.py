"""The messages between the Strategy and its nodes. Nothing in them is pickled.

Enrolment is a `query.enrol`. Training is Flower's ordinary `train` message, with the model under
"arrays" and `lr` and `server-round` under "config"; our nodes also find the task's settings there.
"""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import BaseModel, ConfigDict, PositiveInt

from fl_ris.arrays import Index, Real
from fl_ris.messages.flower_internals import unchecked, unchecked_array
from fl_ris.settings import Settings
from fl_ris.settings.groups import Dbm, Local, Metres
from fl_ris.settings.names import Name

ENROL = "enrol"
Kind = Literal["fl-ris", "message", "legacy"]  # our client, or a user's: Message API, NumPyClient
SETTINGS, CHOSEN, ROUND, LEARNING_RATE = "fl-ris-settings", "fl-ris-devices", "server-round", "lr"


@lru_cache(maxsize=1024)
def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    description = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, description)
    return header.getvalue()


@lru_cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # which NumPy works out anew each time


def pack(arrays: Mapping[str, Any]) -> ArrayRecord:
    """The record that Flower would make, with one copy of the data in place of several."""
    packed = {}
    for name, array in arrays.items():
        dtype = _name_of(array.dtype)
        data = b"".join([_npy_header(dtype, array.shape), array.ravel().data])
        packed[name] = unchecked_array(dtype, array.shape, "numpy.ndarray", data)
    return unchecked(ArrayRecord, packed)


def unpack(record: ArrayRecord) -> dict[str, Any]:
    """Read-only views of a record's arrays."""
    return {name: _view(array) for name, array in record.items()}


def _view(array: Array) -> Any:
    shape = tuple(array.shape)
    if array.dtype and array.data.startswith(header := _npy_header(array.dtype, shape)):
        return np.frombuffer(array.data, array.dtype, offset=len(header)).reshape(shape)
    return array.numpy()  # a legacy client's array has no metadata


def settings_for_nodes(settings: Settings) -> str:
    return json.dumps(settings.only(Local))


def run_config(settings: Settings) -> dict[str, Any]:
    """The settings as Flower's run config, which takes no lists."""
    values = settings.values()
    return {k.replace("_", "-"): v for k, v in values.items() if not isinstance(v, list)}


def client_options(name: str) -> dict[str, Any]:
    """The options in the name of a user's client, as numbers and truth values where they are."""
    return {key: _scalar(text) for key, text in Name.parse(name).options}


def _scalar(text: str) -> Any:
    try:
        value = json.loads(text.lower())
    except ValueError:
        return text
    return value if isinstance(value, int | float) else text


class Enrolment(BaseModel):
    """A node's answer: the devices that it hosts, or why it cannot."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    kind: Kind = "fl-ris"
    first_device: int | None = 0  # None from a user's client on a node with no partition-id
    examples: list[PositiveInt] = []  # of each hosted device, from `first_device` on
    distance_m: Metres | None = None
    power_dbm: Dbm | None = None
    own_data: bool = False
    problem: str = ""

    def to_content(self) -> RecordDict:
        return RecordDict({ENROL: ConfigRecord({"json": self.model_dump_json()})})

    @classmethod
    def from_content(cls, content: RecordDict) -> "Enrolment":
        return cls.model_validate_json(str(content.config_records[ENROL]["json"]))


@dataclass(frozen=True)
class Reply:
    """One node's results, a row for each of its devices."""

    devices: Index
    vectors: Real  # the updates, [devices, D]
    losses: Real
    buffers: dict[str, Any]  # the new values, [devices, ...], of those that any device changed

    def part(self, rows: slice | Index) -> "Reply":
        """Some devices' rows. Those of a slice are views."""
        buffers = {name: values[rows] for name, values in self.buffers.items()}
        return Reply(self.devices[rows], self.vectors[rows], self.losses[rows], buffers)

    def to_content(self) -> RecordDict:
        updates = {"devices": self.devices, "vectors": self.vectors, "losses": self.losses}
        content = unchecked(RecordDict, {"updates": pack(updates)})
        if self.buffers:
            content["buffers"] = pack(self.buffers)
        return content

    @classmethod
    def from_content(cls, content: RecordDict) -> "Reply":
        records: Any = content
        buffers = unpack(records["buffers"]) if "buffers" in records else {}
        return cls(**unpack(records["updates"]), buffers=buffers)
