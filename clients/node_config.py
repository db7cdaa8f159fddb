"""What a node is told by its `--node-config`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from fl_ris.errors import InputError
from fl_ris.settings.groups import Dbm, Group, Metres, setting


class NodePlace(Group):
    """The keys that count for any client."""

    partition_id: int | None = setting(None, "The node's number.", ge=0)
    distance_m: Metres | None = setting(None, "Of the node's devices from the RIS.")
    power_dbm: Dbm | None = setting(None, "Of the node's devices.")

    @classmethod
    def of(cls, node_config: Mapping[str, Any]) -> Self:
        """Its keys have dashes for underscores. Unknown ones are left to others."""
        values = {key.replace("-", "_"): value for key, value in node_config.items()}
        return cls(**{name: value for name, value in values.items() if name in cls.model_fields})


class NodeConfig(NodePlace):
    """The keys of our own client."""

    partition_id: int = setting(..., "The node's number.", ge=0)
    num_partitions: int = setting(..., "The number of nodes.", ge=1)
    data_dir: Path | None = setting(None, "Where this machine keeps the task's data set.")
    threads: int | None = setting(None, "Threads for the gradients on this machine.", ge=1)
    data_file: Path | None = setting(None, "An .npz or .mat with the node's own x and y.")

    def hosted(self, devices: int) -> range:
        node, nodes = self.partition_id, self.num_partitions
        if not node < nodes <= devices:
            raise InputError(f"partition {node} of {nodes} is impossible with {devices} devices")
        return range(node * devices // nodes, (node + 1) * devices // nodes)
