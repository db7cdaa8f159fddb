"""Everything that is needed of Flower beyond its public API. It bounds flwr's version."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from flwr.app import Array, Error, Message, Metadata, RecordDict
from flwr.app.message import make_message
from flwr.clientapp import ClientApp
from flwr.common import serde
from flwr.common.config import flatten_dict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto import recorddict_pb2
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run", "flatten_dict"]

Record = TypeVar("Record")


@contextmanager
def as_server_of(run_id: int) -> Iterator[None]:
    """A new Message takes its run and its sender from this process-wide state."""
    before = TaskIdentity._run_id, TaskIdentity._node_id, TaskIdentity._task_id
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = run_id, SUPERLINK_NODE_ID, 1
    try:
        yield
    finally:
        TaskIdentity._run_id, TaskIdentity._node_id, TaskIdentity._task_id = before


def is_legacy(app: ClientApp) -> bool:
    """Whether it was made from a `client_fn`, such as a NumPyClient's."""
    return app._call is not None


def handles(app: ClientApp, message_type: str) -> bool:
    return message_type in app._registered_funcs


def records_to_bytes(records: RecordDict) -> bytes:
    return bytes(serde.recorddict_to_proto(records).SerializeToString())


def records_from_bytes(content: bytes) -> RecordDict:
    return serde.recorddict_from_proto(recorddict_pb2.RecordDict.FromString(content))


def unchecked(kind: type[Record], items: Mapping[str, Any]) -> Record:
    """A record of items that are known to be valid. Flower's checks took a tenth of a round."""
    record = kind()
    vars(record)["_data"].update(items)
    return record


def unchecked_array(dtype: str, shape: tuple[int, ...], stype: str, data: bytes) -> Array:
    array = Array.__new__(Array)
    vars(array).update(dtype=dtype, shape=shape, stype=stype, data=data)
    return array


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def metadata_values(message: Message) -> dict[str, Any]:
    return vars(message.metadata)


def restore_message(values: dict[str, Any], body: RecordDict | Error) -> Message:
    metadata = Metadata.__new__(Metadata)
    vars(metadata).update(values)
    if isinstance(body, Error):
        return make_message(metadata, error=body)
    return make_message(metadata, content=body)
