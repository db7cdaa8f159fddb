"""The ClientApp. A node hosts a range of devices and answers with an update for each."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fl_ris.errors import InputError
from fl_ris.messages import protocol
from fl_ris.settings import Settings
from fl_ris.system.machine import return_if_large

from .node_config import NodeConfig
from .own_client import forward
from .trainer import Trainer


class _ForwardingApp(ClientApp):
    """Hands every message to the user's own app if the run config names one as `client`."""

    def __call__(self, message: Message, context: Context) -> Message:
        if name := str(context.run_config.get("client", "")):
            return forward(name, message, context)
        return super().__call__(message, context)


app = _ForwardingApp()


@app.query(protocol.ENROL)
def enrol(message: Message, context: Context) -> Message:
    try:
        config, hosted, trainer = _node(message, context)
        answer = protocol.Enrolment(
            first_device=hosted.start,
            examples=trainer.examples(hosted).tolist(),
            distance_m=config.distance_m,
            power_dbm=config.power_dbm,
            own_data=config.data_file is not None,
        )
    except InputError as error:  # raising would read as "this node does not know fl-ris"
        answer = protocol.Enrolment(problem=str(error))
    return Message(answer.to_content(), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    _, hosted, trainer = _node(message, context)
    content: Any = message.content
    config = content["config"]
    chosen = config.get(protocol.CHOSEN)
    devices = np.arange(hosted.start, hosted.stop) if chosen is None else np.array(chosen)
    state = trainer.layout.state_of(protocol.unpack(content["arrays"]))
    reply = trainer.updates(state, devices, config[protocol.ROUND], config[protocol.LEARNING_RATE])
    return_if_large(reply.vectors.nbytes)  # what the passes took, before the reply is copied
    return Message(reply.to_content(), reply_to=message)


def _node(message: Message, context: Context) -> tuple[NodeConfig, range, Trainer]:
    """Everything that a node needs is in each message: a SuperNode keeps no process alive."""
    text = str(message.content["config"][protocol.SETTINGS])
    config, hosted = _config(text, tuple(context.node_config.items()))
    own = (config.data_file, hosted) if config.data_file else None
    return config, hosted, _trainer(text, config.data_dir, config.threads, own, context.run_id)


@lru_cache(maxsize=10_000)
def _config(text: str, items: tuple[tuple[str, Any], ...]) -> tuple[NodeConfig, range]:
    config = NodeConfig.of(dict(items))
    return config, config.hosted(json.loads(text)["devices"])


@lru_cache(maxsize=1)
def _trainer(
    text: str,
    data_dir: Path | None,
    threads: int | None,
    own: tuple[Path, range] | None,
    run_id: int,
) -> Trainer:
    """Shared by the nodes of a process for the length of a run."""
    overrides = {"data_dir": data_dir, "threads": threads}
    values = json.loads(text) | {name: value for name, value in overrides.items() if value}
    return Trainer(Settings(**values), own)
