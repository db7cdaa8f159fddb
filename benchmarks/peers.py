"""The same work done without fl-ris's engines. Each peer takes only its data and model from us."""

import copy
import time

import numpy as np
import torch
from torch.nn import functional

from fl_ris import Settings
from fl_ris.tasks.learner import Learner

BATCH, LEARNING_RATE, WARM_UP = 50, 0.005, 3


def _federation(task, accelerator="cpu"):
    """The model, and for each device a function that samples a batch, ready for the model."""
    settings = Settings(task=task, accelerator=accelerator)
    learner = Learner(settings)
    data, prepare = learner.task.deal(settings), learner.task.prepare

    def sampler(shard):
        stored = data.train.inputs[shard].to(accelerator)
        targets, augmented = data.train.targets[shard].to(accelerator), data.train.augmented
        inputs = stored if augmented else prepare(stored)

        def sample():
            rows = torch.randint(len(inputs), (BATCH,), device=accelerator)
            return prepare(augmented(inputs[rows])) if augmented else inputs[rows], targets[rows]

        return sample

    return learner.model, [sampler(data.shards[k]) for k in range(settings.devices)]


def _backward(model, sample):
    inputs, targets = sample()
    model.zero_grad()
    functional.cross_entropy(model(inputs), targets).backward()


def _gradient(model, sample):
    _backward(model, sample)
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def _local_steps(model, sample, start, optimizer, steps):
    model.load_state_dict(start)
    for _ in range(steps):
        _backward(model, sample)
        optimizer.step()
    return torch.cat([(start[n] - p.detach()).flatten() for n, p in model.named_parameters()])


def paced_plain_loop(pace, task, threads, local_steps=1, accelerator="cpu"):
    """The updates alone: no channel, no step of the server's, no records."""
    torch.set_num_threads(threads)
    model, samplers = _federation(task, accelerator)
    start = copy.deepcopy(model.state_dict())
    local = (start, torch.optim.SGD(model.parameters(), LEARNING_RATE), local_steps)
    while True:
        if local_steps == 1:
            torch.stack([_gradient(model, sample) for sample in samplers]).cpu()
        else:
            torch.stack([_local_steps(model, sample, *local) for sample in samplers]).cpu()
        pace()


def flower_simulation(task, threads, rounds=40):
    """ms a round of Flower's own simulation and FedAvg, with a node for each device."""
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    client, server, stamps = ClientApp(), ServerApp(), []

    @client.train()
    def train(message, context):
        import peers

        model, samplers = peers.loaded_once(task, threads)
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        gradient = peers._gradient(model, samplers[context.node_config["partition-id"]])
        weights = torch.nn.utils.parameters_to_vector(model.parameters())
        torch.nn.utils.vector_to_parameters(weights - LEARNING_RATE * gradient, model.parameters())
        content = {
            "arrays": ArrayRecord(model.state_dict()),
            "metrics": MetricRecord({"num-examples": 1}),
        }
        return Message(RecordDict(content), reply_to=message)

    @server.main()
    def main(grid, context):
        FedAvg(fraction_evaluate=0, min_available_nodes=20, min_train_nodes=20).start(
            grid,
            ArrayRecord(_federation(task)[0].state_dict()),
            rounds,
            evaluate_fn=lambda *_: stamps.append(time.perf_counter()),
        )

    backend = {
        "client_resources": {"num_cpus": threads, "num_gpus": 0},
        "init_args": {"address": "local", "include_dashboard": False},
    }
    run_simulation(server, client, num_supernodes=20, backend_config=backend)
    return 1e3 * np.diff(stamps[WARM_UP:]).mean()


_loaded = {}


def loaded_once(task, threads):
    if task not in _loaded:
        torch.set_num_threads(threads)
        _loaded[task] = _federation(task)
    return _loaded[task]


def paced_pfl_research(pace, task, threads):
    """Federated averaging of one step on each device, with no channel and no evaluation."""
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    torch.set_num_threads(threads)
    model, samplers = _federation(task)
    model.loss = lambda inputs, targets: functional.cross_entropy(model(inputs), targets)
    model.metrics = lambda *_: {}

    def batch(device):
        return Dataset(samplers[device]())

    class Clock(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            pace()
            return False, Metrics()

    devices = FederatedDataset(batch, get_user_sampler("minimize_reuse", list(range(20))))
    FederatedAveraging().run(
        NNAlgorithmParams(10**6, 10**9, train_cohort_size=20, val_cohort_size=0),
        SimulatedBackend(devices, devices),
        PyTorchModel(model, torch.optim.SGD, torch.optim.SGD(model.parameters(), lr=1.0)),
        NNTrainHyperParams(None, local_num_epochs=1, local_learning_rate=LEARNING_RATE),
        NNEvalHyperParams(None),
        callbacks=[Clock()],
        send_metrics_to_platform=False,
    )


def signal_level(trials, threads):
    """Scheme II's (6)-(8) in vectorised NumPy, in single precision and with real noise only."""
    from threadpoolctl import threadpool_limits

    devices, senders, elements, dimension, chunk = 20, 30, 256, 23_860, 50
    rng = np.random.default_rng(0)
    signals = rng.standard_normal((senders, dimension), np.float32)
    amplitudes = rng.uniform(0.5, 2, senders).astype(np.float32)
    weights, mean = 1 / amplitudes[:devices], signals[:devices].mean(axis=0)
    denoiser = np.float32(np.pi * elements * devices / (4 * np.linalg.norm(weights)))
    with threadpool_limits(threads):
        began, total = time.perf_counter(), 0.0
        for _ in range(trials // chunk):
            shape = (chunk, 1 + senders, 2 * elements)
            fading = rng.standard_normal(shape, np.float32).view(np.complex64) * np.float32(
                0.5**0.5
            )
            server, hops = fading[:, 0], fading[:, 1:]
            phases = np.exp(1j * (np.angle(server) - np.angle(weights @ hops[:, :devices])))
            gains = (hops @ (server.conj() * phases)[..., None])[..., 0].real * amplitudes
            received = gains @ signals + rng.standard_normal((chunk, dimension), np.float32)
            total += np.sum((received / denoiser - mean) ** 2)
    return 1e3 * (time.perf_counter() - began) / trials
