"""A round's message to each kind of node, and the checking of our own nodes' replies."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict

from fl_ris.arrays import Index
from fl_ris.messages import envelopes, protocol
from fl_ris.messages.flower_internals import unchecked
from fl_ris.settings import Settings
from fl_ris.tasks.layout import Layout

from .roster import Member

_LEGACY_KEYS = {
    "train": ("fitins.parameters", "fitins.config"),
    "evaluate": ("evaluateins.parameters", "evaluateins.config"),
}


@dataclass(frozen=True)
class Request:
    message: Message
    member: Member
    devices: Index  # those of the node's that take part


@dataclass(frozen=True)
class Writer:
    """Writes a run's messages."""

    settings: Settings
    record_keys: tuple[str, str]  # of the arrays and the config, for a user's client

    @cached_property
    def _task(self) -> str:
        return protocol.settings_for_nodes(self.settings)

    def to_our_node(
        self, node: int, member: Member, devices: Index, arrays: ArrayRecord, round: int, lr: float
    ) -> Message:
        config = {protocol.ROUND: round, protocol.LEARNING_RATE: lr, protocol.SETTINGS: self._task}
        if len(devices) < len(member.devices):
            config[protocol.CHOSEN] = devices.tolist()
        records = {"arrays": arrays, "config": unchecked(ConfigRecord, config)}
        return Message(unchecked(RecordDict, records), node, "train", group_id=str(round))

    def to_users_client(
        self,
        node: int,
        member: Member,
        stage: str,
        arrays: ArrayRecord,
        config: Mapping[str, Any],
        round: int,
    ) -> Message:
        keys = _LEGACY_KEYS[stage] if member.kind == "legacy" else self.record_keys
        own_arrays = ArrayRecord()  # since the client may empty the record
        own_arrays.update(arrays)
        content = RecordDict({keys[0]: own_arrays, keys[1]: ConfigRecord(dict(config))})
        message = Message(content, node, stage, group_id=str(config[protocol.ROUND]))
        if member.has_enrolled:
            envelopes.put_turn(message, envelopes.Turn(self.settings.seed, round))
        if member.has_enrolled and self.settings.client:
            envelopes.put_settings(message, protocol.run_config(self.settings))
        return message


def read_ours(content: RecordDict, devices: Index, layout: Layout) -> protocol.Reply:
    reply = protocol.Reply.from_content(content)
    if not np.array_equal(reply.devices, devices):
        named = np.setdiff1d(reply.devices, devices)[:5].tolist()
        raise ValueError(
            f"it answered for other devices than it was asked for {named or ''}".strip()
        )
    count = len(devices)
    _check("vectors", reply.vectors, (count, layout.dimension), np.dtype(np.float32))
    _check("losses", reply.losses, (count,), np.dtype(np.float32))
    for name, rows in reply.buffers.items():
        if name not in layout.buffer_names:
            raise ValueError(f"it sent {name}, which is no buffer of the model")
        _check(name, rows, (count, *layout.entries[name].shape), layout.entries[name].dtype)
    return reply


def _check(name: str, array: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if array.shape != shape or array.dtype != dtype:
        raise ValueError(f"{name} is {array.dtype} of the shape {array.shape}, not {shape}")
