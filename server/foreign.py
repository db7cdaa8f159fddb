"""Reads the replies of users' clients, which send trained weights and metrics."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import Error, Message, MetricRecord, RecordDict
from flwr.common import Code
from flwr.common.constant import ErrorCode

from fl_ris.arrays import Index
from fl_ris.messages import protocol
from fl_ris.messages.flower_internals import metadata_values, restore_message
from fl_ris.tasks.layout import Arrays, Layout, ModelState, changed

from .roles import is_list

_LOSS_KEYS = ("train_loss", "train-loss", "loss")


def from_legacy(content: RecordDict, weight_key: str) -> RecordDict:
    """A NumPyClient's reply to `fit` or `evaluate`, as a Message API client would give it."""
    stage = "fitres" if "fitres.status" in content else "evaluateres"
    status = content.config_records[f"{stage}.status"]
    if status["code"] != Code.OK.value:
        raise ValueError(status["message"])
    stated = content.config_records[f"{stage}.metrics"]
    metrics: dict[str, Any] = {k: float(v) for k, v in stated.items() if isinstance(v, int | float)}
    for record in content.metric_records.values():  # the loss, and the number of examples
        metrics |= record
    metrics.setdefault(weight_key, metrics.pop("num_examples"))
    return RecordDict({**content.array_records, "metrics": MetricRecord(metrics)})


def as_evaluation(reply: Message, weight_key: str) -> Message:
    """Any client's reply to `evaluate`, as FedAvg reads it."""
    if reply.has_error() or "evaluateres.status" not in reply.content:
        return reply
    try:
        return restore_message(metadata_values(reply), from_legacy(reply.content, weight_key))
    except ValueError as error:  # it has no method evaluate
        failure = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, str(error))
        return restore_message(metadata_values(reply), failure)


def metrics_of(content: RecordDict) -> dict[str, Any]:
    return {k: v for record in content.metric_records.values() for k, v in record.items()}


def examples_of(content: RecordDict, weight_key: str) -> float:
    """NaN if it does not say."""
    metrics = metrics_of(content)
    count = metrics.get(weight_key, metrics.get(weight_key.replace("-", "_")))
    return count if isinstance(count, int | float) else math.nan


def returned_arrays(content: RecordDict, layout: Layout) -> dict[str, Any]:
    """By the model's names. A client may keep some layers to itself."""
    if len(content.array_records) != 1:
        raise ValueError(f"expected one ArrayRecord of weights, got {len(content.array_records)}")
    arrays = protocol.unpack(next(iter(content.array_records.values())))
    if is_list(arrays):
        if len(arrays) != len(layout.entries):
            raise ValueError(
                f"it sent a list of {len(arrays)} arrays for the model's {len(layout.entries)}; "
                "to send only some, name them"
            )
        return dict(zip(layout.entries, arrays.values(), strict=True))
    if unknown := [name for name in arrays if name not in layout.entries]:
        raise ValueError(f"it sent {unknown[0]}, which is none of {', '.join(layout.entries)}")
    return arrays


def as_update(
    arrays: Arrays, content: RecordDict, devices: Index, layout: Layout, sent: ModelState, lr: float
) -> protocol.Reply:
    """Trained weights w′ as the update (w - w′)/lr."""
    owned = {layout.entries[name].owner: array for name, array in arrays.items()}
    with np.errstate(over="ignore", invalid="ignore"):
        trained = layout.state_of(layout.arrays_of(sent) | owned)
        vector = (trained.weights - sent.weights) / -lr
    metrics = metrics_of(content)
    losses = [metrics[key] for key in _LOSS_KEYS if isinstance(metrics.get(key), int | float)]
    buffers = {name: array[None] for name, array in changed(sent.buffers, trained.buffers).items()}
    return protocol.Reply(devices, vector[None], np.array(losses[:1] or [math.nan]), buffers)


def mean_metrics(contents: Sequence[RecordDict], weight_key: str) -> MetricRecord:
    """FedAvg's mean by examples. Each metric is averaged over the clients that state it."""
    counts = np.array([examples_of(content, weight_key) for content in contents], float)
    if not 0 < counts.sum() < math.inf:
        counts[:] = 1
    stated: dict[str, list[tuple[Any, float]]] = {}
    for content, count in zip(contents, counts, strict=True):
        for name, value in metrics_of(content).items():
            if count > 0 and name not in (weight_key, weight_key.replace("-", "_")):
                stated.setdefault(name, []).append((value, count))
    means = {}
    for name, pairs in stated.items():
        values, weights = zip(*pairs, strict=True)
        if len(set(map(np.shape, values))) == 1:  # lists of unequal lengths have no mean
            means[name] = np.average(values, axis=0, weights=weights).tolist()
    return MetricRecord(means)
