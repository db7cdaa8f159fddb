"""The engine `local`: every node in this process."""

from flwr.app import Message

from fl_ris.engines.grid import DirectGrid
from fl_ris.engines.host import Host
from fl_ris.settings import Settings


class LocalGrid(DirectGrid):
    def __init__(self, settings: Settings) -> None:
        nodes = settings.node_count(usual=1)
        super().__init__(settings, nodes)
        self._host = Host(settings, nodes, self.run.run_id)

    def _deliver(self, messages: list[Message], timeout_s: float | None) -> list[Message]:
        return self._host.answer_all(messages, timeout_s)
