"""What travels with the messages of a user's client, unseen by it: its turn, which seeds it, the
run's settings, and its `context.state`."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from flwr.app import ConfigRecord, Message

_TURN, _SETTINGS, _STATE = "fl-ris-turn", "fl-ris-run-config", "fl-ris-state"


class Turn(NamedTuple):
    seed: int
    round: int


def _put(message: Message, name: str, value: Any) -> None:
    """What the message holds already stays."""
    if name not in message.content:
        message.content[name] = ConfigRecord({"value": value})


def _take(message: Message, name: str) -> Any:
    record = message.content.pop(name, None) if message.has_content() else None
    return None if record is None else record["value"]


def put_turn(message: Message, turn: Turn) -> None:
    _put(message, _TURN, list(turn))


def take_turn(message: Message) -> Turn | None:
    values = _take(message, _TURN)
    return None if values is None else Turn(*values)


def put_settings(message: Message, run_config: Mapping[str, Any]) -> None:
    _put(message, _SETTINGS, json.dumps(run_config))


def take_settings(message: Message) -> dict[str, Any]:
    return dict(json.loads(_take(message, _SETTINGS) or "{}"))


def put_state(message: Message, state: bytes) -> None:
    _put(message, _STATE, state)


def take_state(message: Message) -> bytes | None:
    state = _take(message, _STATE)
    return state if isinstance(state, bytes) else None


class ClientStates:
    """Keeps each client's state on the server's side, where it outlives the client's process.

    A message takes the state along, and the reply brings it back. A failed call changes nothing.
    """

    def __init__(self, saved: Mapping[int, bytes]) -> None:
        self.saved = dict(saved)  # replaced, never changed in place

    def exchange(
        self,
        messages: list[Message],
        send: Callable[[list[Message]], Iterable[Message]],
        keys: Mapping[int, int],
    ) -> list[Message]:
        """`keys` gives, by node, the key of its state. One that another keeper sends is left."""
        asked = {m.metadata.dst_node_id for m in messages if _STATE not in m.content} & keys.keys()
        for message in messages:
            if (node := message.metadata.dst_node_id) in asked:
                put_state(message, self.saved.get(keys[node], b""))
        replies, saved = list(send(messages)), dict(self.saved)
        for reply in replies:
            node = reply.metadata.src_node_id
            if node in asked and (state := take_state(reply)) is not None:
                saved[keys[node]] = state
        self.saved = {key: state for key, state in saved.items() if state}
        return replies
