"""Flower clients of the shapes that people write. None knows of fl-ris."""

# ruff: noqa: NPY002
import os
import random
import sys
from pathlib import Path

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from sklearn.linear_model import LogisticRegression
from torch import nn


def points(context):
    """Of unequal numbers. Partition 3 has none."""
    partition = context.node_config["partition-id"]
    rng = np.random.default_rng(partition)
    x = rng.normal(partition / 3, 1, ([20, 35, 60, 0][partition], 4)).astype(np.float32)
    return x, (x[:, 0] + rng.normal(size=len(x)) > x[:, 1]).astype(np.int64)


def reply(message, arrays=None, **metrics):
    content = RecordDict({"metrics": MetricRecord(metrics)})
    if arrays is not None:
        content["arrays"] = ArrayRecord(arrays)
    return Message(content, reply_to=message)


def network():
    frozen = nn.Linear(4, 4).requires_grad_(False)
    return nn.Sequential(frozen, nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 2))


def fit(model, context):
    """Three steps, with a step size of its own and rows drawn from torch's generator."""
    x, y = map(torch.from_numpy, points(context))
    optimizer, loss = torch.optim.SGD(model.parameters(), 0.1), torch.zeros(())
    for _ in range(3 if len(x) else 0):
        rows = torch.randperm(len(x))[:10]
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(model(x[rows]), y[rows])).backward()
        optimizer.step()
    return {"num-examples": len(x), "train_loss": loss.item(), "spread": [1.0, float(len(x))]}


def score(model, context):
    x, y = map(torch.from_numpy, points(context))
    with torch.no_grad():
        losses = nn.functional.cross_entropy(model.eval()(x), y, reduction="sum")
    return {"num-examples": len(x), "loss": float(losses) / max(len(x), 1)}


def loaded(arrays):
    model = network()
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, arrays), strict=True)))
    return model


def as_list(model):
    return [tensor.numpy() for tensor in model.state_dict().values()]


def torch_client(form):
    app = ClientApp()

    @app.train()
    def train(message, context):
        metrics = fit(model := loaded(message.content["arrays"].to_numpy_ndarrays()), context)
        return reply(message, form(model), **metrics)

    @app.evaluate()
    def evaluate(message, context):
        model = loaded(message.content["arrays"].to_numpy_ndarrays())
        return reply(message, **score(model, context))

    return app


named, listed = torch_client(nn.Module.state_dict), torch_client(as_list)


class Legacy(NumPyClient):
    def __init__(self, context):
        self.node = context

    def fit(self, parameters, config):
        metrics = fit(model := loaded(parameters), self.node)
        stated = {"train_loss": metrics["train_loss"], "remark": "text"}
        return as_list(model), metrics["num-examples"], stated

    def evaluate(self, parameters, config):
        metrics = score(loaded(parameters), self.node)
        return metrics["loss"], metrics["num-examples"], {}


legacy = ClientApp(client_fn=lambda context: Legacy(context).to_client())

scikit = ClientApp()


def regression(message):
    model = LogisticRegression(warm_start=True, max_iter=1, solver="newton-cg")
    model.coef_, model.intercept_ = message.content["arrays"].to_numpy_ndarrays()
    model.classes_ = np.arange(2)
    return model


@scikit.train()
def fit_regression(message, context):
    (x, y), model = points(context), regression(message)
    accuracy = model.fit(x.astype(float), y).score(x, y) if len(x) else 0.0
    arrays = [model.coef_, model.intercept_]
    return reply(message, arrays, train_accuracy=accuracy, **{"num-examples": len(x)})


@scikit.evaluate()
def score_regression(message, context):
    x, y = points(context)
    accuracy = regression(message).score(x, y) if len(x) else 0.0
    return reply(message, accuracy=accuracy, **{"num-examples": len(x)})


# Shrinks the weights, in the way that its run config asks for.
shrinking = ClientApp()


@shrinking.train()
def shrink(message, context):
    partition, config = context.node_config["partition-id"], message.content["config"]
    way, round = context.run_config.get("way", ""), config["server-round"]
    weights, factor, metrics = message.content["arrays"].to_torch_state_dict(), 0.9, {}
    if "remembers" in way:
        factor -= 0.01 * context.state.get("memory", {"calls": 0})["calls"]
        calls = context.state.get("memory", {"calls": 0})["calls"] + 1
        context.state["memory"] = ConfigRecord({"calls": calls})
    if "dies" in way and round == 3 and not (mark := Path(context.run_config["mark"])).exists():
        mark.touch()
        os._exit(1)
    if "draws" in way:
        metrics = {"a": float(torch.rand(())), "b": np.random.random(), "c": random.random()}
        factor -= sum(metrics.values()) / 100
    if "prints" in way:
        print(f"out of {partition} in {round}", "and a file's name that is no UTF-8: \udcff")
        print(f"err of {partition} in {round}", file=sys.stderr)
    if "by-partition" in way:
        factor -= 0.2 * partition
    if "reads" in way:
        metrics = {"epochs": config["epochs"], "rows": context.run_config["batch-size"]}
    if "reports" in way:
        metrics = {"nmse": 7.0, "=part": partition} | ({"late": 3} if round == 2 else {})
    if "keeps-head" in way or ("one-keeps-bias" in way and partition == 1):
        del weights["2.bias"]
    metrics["num-examples"] = 10 * (partition + 1)
    return reply(message, {name: factor * value for name, value in weights.items()}, **metrics)
