"""What the two Grids have in common."""

import itertools
import secrets
import threading
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fl_ris.engines.wire import copied
from fl_ris.messages.envelopes import ClientStates, Turn, put_turn
from fl_ris.messages.flower_internals import Run, set_message_id
from fl_ris.settings import Settings

FIRST_NODE_ID = 2  # 1 is the SuperLink's


class DirectGrid(Grid):
    """A Grid with no polling. Partition p is the node p + 2."""

    has_all_nodes = True  # so that a Strategy need not wait for more

    def __init__(self, settings: Settings, nodes: int) -> None:
        self._settings = settings
        self._node_ids = range(FIRST_NODE_ID, FIRST_NODE_ID + nodes)
        self._run = Run.create_empty(secrets.randbits(62))
        self._message_ids = map(str, itertools.count(1))
        self._unpulled: dict[str, Message] = {}
        self._busy = threading.Lock()  # Flower's legacy server sends from many threads
        self._states, self._turns = ClientStates({}), Counter[tuple[int, str]]()

    @abstractmethod
    def _deliver(self, messages: list[Message], timeout_s: float | None) -> list[Message]:
        """The replies. A node that takes longer than the time-out gives none, as in Flower."""

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def get_node_ids(self) -> Iterable[int]:
        return self._node_ids

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        messages = list(messages)
        for message in messages:
            if message.metadata.dst_node_id not in self._node_ids:
                raise ValueError(f"there is no node {message.metadata.dst_node_id}")
            set_message_id(message, next(self._message_ids))
        with self._busy:
            if self._settings.client:
                return self._deliver_to_users_client(messages, timeout)
            return self._deliver(messages, timeout)

    def _deliver_to_users_client(
        self, messages: list[Message], timeout_s: float | None
    ) -> list[Message]:
        """Under any Strategy it is seeded, and its state outlives its process."""
        messages = list(map(copied, messages))  # it may empty records that others share
        for message in messages:
            recipient = (message.metadata.dst_node_id, message.metadata.message_type)
            self._turns[recipient] += 1
            put_turn(message, Turn(self._settings.seed, self._turns[recipient]))
        nodes = {node: node for node in self._node_ids}
        return self._states.exchange(messages, lambda sent: self._deliver(sent, timeout_s), nodes)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        messages = list(messages)
        replies = self.send_and_receive(messages)
        self._unpulled |= {reply.metadata.reply_to_message_id: reply for reply in replies}
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._unpulled.pop(id) for id in message_ids if id in self._unpulled]
