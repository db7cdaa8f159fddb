"""Runs the ClientApp for nodes in this process, as a SuperNode would."""

import threading
from typing import Any

from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode

from fl_ris.clients import check_client, client_app
from fl_ris.engines.grid import FIRST_NODE_ID
from fl_ris.errors import located
from fl_ris.messages.protocol import run_config
from fl_ris.settings import Settings
from fl_ris.system.machine import default_threads, heed_thread_limit
from fl_ris.tasks.generators import kept_generators


class Host:
    def __init__(self, settings: Settings, nodes: int, run_id: int) -> None:
        self._run_id, self._run_config = run_id, run_config(settings)
        self._node_config = {
            "num-partitions": nodes,
            "threads": settings.threads or default_threads(),
        }
        check_client(settings)
        self._is_foreign = bool(settings.client)
        self._contexts: dict[int, Context] = {}
        self._running: dict[int, threading.Thread] = {}

    def answer_all(self, messages: list[Message], timeout_s: float | None) -> list[Message]:
        replies = (self._answer(message, timeout_s) for message in messages)
        return [reply for reply in replies if reply is not None]

    def _answer(self, message: Message, timeout_s: float | None) -> Message | None:
        """A user's client runs on a thread, so that one that hangs holds up no other node.

        Its node is silent until the thread ends.
        """
        if not self._is_foreign:
            return self._call(message)
        node, replies = message.metadata.dst_node_id, []
        if node in self._running and self._running[node].is_alive():
            return None

        def call() -> None:
            heed_thread_limit()
            replies.append(self._call(message))

        thread = threading.Thread(target=call, daemon=True)
        self._running[node] = thread
        with kept_generators():  # which the client's turn seeds
            thread.start()
            thread.join(timeout_s)
        return replies[0] if replies else None

    def _call(self, message: Message) -> Message:
        node = message.metadata.dst_node_id
        if node not in self._contexts:
            config: Any = {"partition-id": node - FIRST_NODE_ID, **self._node_config}
            self._contexts[node] = Context(
                self._run_id, node, config, RecordDict(), self._run_config
            )
        try:
            return client_app(message, self._contexts[node])
        except (Exception, SystemExit) as error:
            failure = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, located(error))
            return Message(failure, reply_to=message)
