"""Splits, batches, and the updates against a loop written here."""

import random

import numpy as np
import pytest
import torch
from fl_ris.clients.batches import draw_batches
from hypothesis import given, strategies as st
from support import BLOBS, EXAMPLES, distance, flat, train
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import fl_ris
from fl_ris.clients import Trainer
from fl_ris.tasks import splits
from fl_ris.tasks.examples import Shards
from fl_ris.tasks.generators import seeded
from fl_ris.tasks.learner import Learner

MNIST_COUNTS = [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949]


@pytest.mark.parametrize("devices", [1, 2, 3, 4, 7, 13, 20, 33, 97, 1000])
def test_two_labels_at_most_and_equal_sizes_for_awkward_k(devices):
    labels = np.repeat(np.arange(10), MNIST_COUNTS)
    shards = splits.two_labels(labels, devices, np.random.default_rng(devices))
    assert max(len(set(labels[shards[k]])) for k in range(devices)) <= 2
    assert len(set(shards.sizes)) == 1
    assert len(set(shards.rows)) == len(shards.rows)
    assert len(set(labels[shards.rows])) == min(10, 2 * devices)


@given(devices=st.integers(1, 60), alpha=st.floats(0.001, 100))
def test_iid_and_dirichlet_deal_every_example_once(devices, alpha):
    rng, labels = np.random.default_rng(devices), np.arange(200) % 7
    for shards in (splits.iid(200, devices, rng), splits.dirichlet(labels, devices, alpha, rng)):
        assert sorted(np.concatenate([shards[k] for k in range(devices)])) == list(range(200))
        assert shards.sizes.min() >= 1


def test_a_small_alpha_concentrates_the_labels():
    labels = np.arange(20_000) % 10

    def top_share(alpha):
        shards = splits.dirichlet(labels, 10, alpha, np.random.default_rng(0))
        return np.mean([np.bincount(labels[shards[k]]).max() / shards.sizes[k] for k in range(10)])

    assert top_share(1000) < 0.13 < 0.5 < top_share(0.05)


def test_the_run_says_what_the_split_leaves_out():
    assert "no device holds the labels" in train(devices=3, rounds=1).summary["notes"][0]
    assert "less than a batch" in train(devices=100, rounds=1).summary["notes"][0]


def test_batches_are_uniform_over_a_devices_own_examples():
    shards = Shards.of([np.arange(0, 10), np.arange(10, 13), np.arange(13, 33)])
    settings = fl_ris.Settings(devices=3, batch_size=5)
    rounds = [draw_batches(shards, 0, np.arange(3), r, settings) for r in range(2000)]
    assert rounds[0].counts.tolist() == [5, 3, 5]
    assert rounds[0].rows[1, 0, :3].tolist() == [10, 11, 12]
    counts = np.bincount(np.ravel([batches.rows[2] for batches in rounds]))
    assert not counts[:13].any()
    assert np.abs(counts[13:] - 500).max() < 4 * 500**0.5
    np.testing.assert_array_equal(
        draw_batches(shards, 0, np.array([2]), 7, settings).rows[0], rounds[7].rows[2]
    )


class Net(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.conv, self.again = (
            nn.Conv2d(2, 4, 3, padding=1, stride=2),
            nn.Conv2d(4, 4, 1, groups=2, bias=False),
        )
        self.head, self.middle = nn.Linear(36, 3), middle

    def forward(self, x):
        x = functional.relu(self.conv(x), inplace=True)
        x = self.middle(x + self.again(x))
        return self.head(x.view(x.size(0), -1))


def frozen(model):
    model.conv.requires_grad_(False)
    return model


def shared():
    layer = nn.Linear(3, 3)
    return nn.Sequential(Net(nn.Identity()), layer, nn.Tanh(), layer)


class Centred(nn.Module):
    def forward(self, x):
        return x - 1e-6 * x.mean(dim=0)  # too slight for a numerical probe to notice


class Functional(nn.Module):
    """As in PyTorch's own example for MNIST."""

    def __init__(self):
        super().__init__()
        self.conv, self.drop, self.head = nn.Conv2d(2, 5, 2), nn.Dropout2d(0.4), nn.Linear(45, 3)

    def forward(self, x):
        x = functional.max_pool2d(self.conv(x).relu(), 3, 2, 1)
        x = functional.dropout(self.drop(self.drop(x)), 0.2, training=self.training)
        return self.head(functional.dropout(torch.flatten(x, 1), training=False))


def pooled(*layers, **pooling):
    stem = (nn.Conv2d(2, 4, 3, padding=1), *layers, nn.MaxPool2d(2, **pooling))
    return nn.Sequential(*stem, nn.Conv2d(4, 5, 2), nn.Dropout(0.3), nn.Flatten(), nn.Linear(20, 3))


class DrawsInBackward(nn.Module):
    """Recomputes its dropout there, and adds noise to the gradient from three generators."""

    def forward(self, x):
        x = checkpoint(nn.Dropout(0.5), x, use_reentrant=False)
        x.register_hook(lambda g: g * (torch.rand_like(g) + np.random.rand() + random.random()))  # noqa: NPY002
        return x


class DrawsWithoutATrace(nn.Module):
    def forward(self, x):
        with torch.random.fork_rng():
            return x + torch.randn_like(x)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(9, 3, 8, dropout=0.3, batch_first=True)

    def forward(self, x):
        return self.layer(x.flatten(2))


MODELS = {  # with whether one pass may serve
    "residual": (lambda: Net(nn.GELU()), True),
    "frozen layer": (lambda: frozen(Net(nn.Identity())), True),
    "linear on sequences": (
        lambda: nn.Sequential(nn.Linear(6, 2), nn.Flatten(), nn.Linear(24, 3)),
        True,
    ),
    "conv1d": (
        lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(2, 3, 36), nn.Flatten(), nn.LogSoftmax(1)),
        True,
    ),
    "batch norm": (lambda: Net(nn.BatchNorm2d(4)), True),
    "batch norm without buffers": (
        lambda: Net(nn.BatchNorm2d(4, affine=False, track_running_stats=False)),
        True,
    ),
    "other norms": (lambda: Net(nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm([3, 3]))), True),
    "dropout": (lambda: Net(nn.Dropout(0.3)), True),
    "dropout in channels last": (
        lambda: pooled(nn.Dropout(0.3)).to(memory_format=torch.channels_last),
        True,
    ),
    "functional": (Functional, True),
    "reflected padding": (lambda: Net(nn.Conv2d(4, 4, 3, 1, "same", padding_mode="reflect")), True),
    "stem": (lambda: pooled(nn.BatchNorm2d(4, momentum=0.3), nn.ReLU(inplace=True)), True),
    "long stem": (lambda: pooled(nn.ReLU(), nn.Conv2d(4, 4, 2, 1, 1, 2, bias=False)), True),
    "stem with a mean over all steps": (lambda: pooled(nn.BatchNorm2d(4, momentum=None)), True),
    "frozen stem": (lambda: pooled(nn.Conv2d(4, 4, 1).requires_grad_(False)), True),
    "no stem": (lambda: pooled(nn.Tanh(), ceil_mode=True), True),
    "draws without a trace": (lambda: Net(DrawsWithoutATrace()), False),
    "attention": (lambda: Net(Attention()), False),
    "draws in the backward pass": (lambda: Net(DrawsInBackward()), False),
    "softmax over the batch": (lambda: Net(nn.Softmax(0)), False),
    "mean over the batch": (lambda: Net(Centred()), False),
    "shared layer": (shared, False),
}


class Zoo(fl_ris.Task):
    name: str

    def data(self, data_dir):
        examples = torch.randn(120, 2, 6, 6), torch.arange(120) % 3
        return examples, examples

    def model(self):
        return MODELS[self.name][0]()


class BatchCentredInputs(Zoo):
    def prepare(self, inputs):
        return inputs - inputs.mean(dim=0)


class RarelyFlipped(Zoo):
    def prepare(self, inputs):
        return inputs.flip(-1) if torch.rand(()) < 1e-6 else inputs


class ShiftedInPlace(Zoo):
    def prepare(self, inputs):
        return inputs.sub_(1)


class Series(Zoo):
    """One channel, transposed, whose pooling has another layout in training than without."""

    def prepare(self, inputs):
        return inputs.reshape(-1, 72, 1).transpose(1, 2)

    def model(self):
        layers = (nn.Conv1d(1, 4, 3), nn.MaxPool1d(2), nn.Dropout(0.3))
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(140, 3))


class Kelvin(Zoo):
    def prepare(self, inputs):
        images = functional.interpolate(inputs, size=24) + 300
        return images.flatten(1) if self.name == "rows" else images

    def model(self):
        first = nn.Unflatten(1, (2, 24, 24)) if self.name == "rows" else nn.Identity()
        norm = nn.GroupNorm(8, 8) if self.name == "group" else nn.BatchNorm2d(8)
        layers = (nn.Conv2d(2, 8, 3), norm, nn.Tanh(), nn.MaxPool2d(11), nn.Flatten())
        return nn.Sequential(first, *layers)


class OneLogit(Zoo):
    def model(self):
        return nn.Sequential(nn.Flatten(), nn.Linear(72, 1))

    def loss(self, outputs, targets):
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], (targets > 0).float())


class MeanLoss(Zoo):
    def loss(self, outputs, targets):
        return functional.cross_entropy(outputs, targets)


class Clipped(Zoo):
    def gradient(self, model, batch):
        loss, gradient = super().gradient(model, batch)
        return loss, gradient.clamp(-1e3, 1e3)  # so wide that no probe would notice


def looped(settings, round, lr):
    """Each device's sum of gradients, first loss and buffers, from a model of its own."""
    federation, devices = Learner(settings).task.deal(settings), []
    batches = draw_batches(federation.shards, 0, np.arange(settings.devices), round, settings)
    for device in range(settings.devices):
        task, model = (learner := Learner(settings)).task, learner.model
        trained = [p for p in model.parameters() if p.requires_grad]
        optimizer, total, losses = torch.optim.SGD(trained, lr), 0, []
        with seeded(settings.seed, "dropout", round, device):
            for rows in batches.rows[device, :, : batches.counts[device]]:
                batch = federation.train.take(rows)
                losses.append(task.loss(model(task.prepare(batch.inputs)), batch.targets).mean())
                optimizer.zero_grad()
                losses[-1].backward()
                total = total + torch.cat([p.grad.flatten() for p in trained])
                optimizer.step()
        devices.append((total.numpy(), losses[0].item(), dict(model.named_buffers())))
    return devices


def check_against_loop(settings, is_one_pass, tolerance=1e-4):
    trainer, state = Trainer(settings), Learner(settings).state()
    found = trainer.updates(state, np.arange(settings.devices), 3, 0.01)
    assert bool(trainer.one_pass and not trainer.draws) == is_one_pass
    for device, (update, loss, buffers) in enumerate(looped(settings, 3, 0.01)):
        assert np.linalg.norm(found.vectors[device] - update) <= tolerance * np.linalg.norm(update)
        assert found.losses[device] == pytest.approx(loss, rel=1e-5)
        for name, values in buffers.items():
            np.testing.assert_allclose(found.buffers[name][device], values, atol=1e-5)


UNEQUAL_BATCHES = {"devices": 6, "split": "dirichlet", "dirichlet_alpha": 2, "batch_size": 18}


@pytest.mark.parametrize("local_steps", [1, 3])
@pytest.mark.parametrize("name", MODELS)
def test_updates_equal_a_per_device_loop(name, local_steps):
    task = f"test_updates:Zoo(name={name})"
    settings = fl_ris.Settings(task=task, local_steps=local_steps, threads=3, **UNEQUAL_BATCHES)
    check_against_loop(settings, MODELS[name][1])


@pytest.mark.parametrize("name", ["residual", "linear on sequences", "batch norm"])
@pytest.mark.parametrize("batch_size", [1, 18])
def test_the_products_are_also_right_in_torch_as_on_a_gpu(name, batch_size, monkeypatch):
    monkeypatch.setattr("fl_ris.clients.tape._array", lambda tensor: tensor)
    values = UNEQUAL_BATCHES | {"batch_size": batch_size, "local_steps": 2}
    check_against_loop(fl_ris.Settings(task=f"test_updates:Zoo(name={name})", **values), True)


@pytest.mark.parametrize("name", ["residual", "stem", "functional"])
def test_a_device_alone_in_its_pass_gets_the_same_update(name):
    settings = fl_ris.Settings(task=f"test_updates:Zoo(name={name})", devices=1, local_steps=2)
    check_against_loop(settings, True)


@pytest.mark.parametrize(
    ("options", "local_steps", "is_one_pass"),
    [("", 3, True), (", model=cnn", 1, True), (", model=cnn", 2, False)],
)
def test_augmented_batches_are_those_of_the_loop(options, local_steps, is_one_pass):
    values = {"devices": 5, "split": "two-sizes", "batch_size": 120, "local_steps": local_steps}
    settings = fl_ris.Settings(task=f"mnist-5k(augment=true{options})", **values)
    check_against_loop(settings, is_one_pass)


@pytest.mark.parametrize(
    ("task", "is_one_pass"),
    [
        ("BatchCentredInputs", True),
        ("MeanLoss", True),
        ("Series", True),
        ("RarelyFlipped", False),
        ("Clipped", False),
    ],
)
def test_a_tasks_own_methods_see_one_devices_batch(task, is_one_pass):
    values = {"devices": 6, "split": "dirichlet", "batch_size": 18}  # unequal batches
    settings = fl_ris.Settings(task=f"test_updates:{task}(name=residual)", **values)
    check_against_loop(settings, is_one_pass)


@pytest.mark.parametrize("norm", ["batch", "group", "rows"])
def test_inputs_far_from_zero_lose_no_more_digits_than_in_the_loop(norm):
    settings = fl_ris.Settings(task=f"test_updates:Kelvin(name={norm})", **UNEQUAL_BATCHES)
    check_against_loop(settings, True, tolerance=1e-3)  # the loop itself is good to 2e-4


@pytest.mark.parametrize("task", ["mnist-5k", "localization"])
def test_built_in_tasks_take_one_pass(task):
    check_against_loop(fl_ris.Settings(task=task, devices=70), True)


def test_cifar10_has_62006_parameters_and_takes_one_pass(real_data):
    settings = fl_ris.Settings(task="cifar10", data_dir=real_data, devices=9)
    assert Learner(settings).layout.dimension == 62_006
    check_against_loop(settings, True)


def test_evaluation_leaves_the_data_alone_and_gives_no_accuracy_that_it_cannot_know():
    still = {"devices": 4, "scheme": "ideal", "learning_rate": 1e-12, "eval_every": 1}
    losses = train(task="test_updates:ShiftedInPlace(name=residual)", **still).metrics["test_loss"]
    assert losses.nunique() == 1
    summary = train(task="test_updates:OneLogit(name=own)", **still).summary
    assert (summary["score"], summary["test_accuracy"]) == ("test_loss", None)


@pytest.mark.parametrize(
    "values",
    [
        {"devices": 120, "batch_size": 30},
        {"task": "mnist-5k(model=cnn, augment=true)"},
        {"task": "test_updates:Zoo(name=attention)", "local_steps": 2},
    ],
)
def test_no_bit_depends_on_the_threads(values):
    models = [train(**values, threads=n, rounds=3).model for n in (1, 3)]
    np.testing.assert_array_equal(*map(flat, models))


def federated_by_hand(settings, optimizer, factor=lambda round: 1.0):
    """Local steps with torch's SGD, the mean of the changes, and one of torch's optimisers."""
    server = Learner(settings)
    federation, stepper = server.task.deal(settings), optimizer(server.model.parameters())
    for round in range(1, settings.rounds + 1):
        lr = stepper.param_groups[0]["lr"] = settings.learning_rate * factor(round)
        batches, states = (
            draw_batches(federation.shards, 0, np.arange(settings.devices), round, settings),
            [],
        )
        for device in range(settings.devices):
            model = Learner(settings).model
            model.load_state_dict(server.model.state_dict())
            local = torch.optim.SGD(model.parameters(), lr, settings.local_momentum)
            with seeded(settings.seed, "dropout", round, device):
                for rows in batches.rows[device]:
                    loss = functional.cross_entropy(
                        model(federation.train.inputs[rows]), federation.train.targets[rows]
                    )
                    for mine, shared in zip(
                        model.parameters(), server.model.parameters(), strict=True
                    ):
                        loss = (
                            loss
                            + settings.proximal_mu / 2 * (mine - shared.detach()).square().sum()
                        )
                    local.zero_grad()
                    loss.backward()
                    local.step()
            states.append(model.state_dict())
        mean = {
            name: torch.stack([state[name].double() for state in states]).mean(0)
            for name in states[0]
        }
        for name, parameter in server.model.named_parameters():
            parameter.grad = ((parameter.detach() - mean[name]) / lr).float()
        stepper.step()
        for name, buffer in server.model.named_buffers():
            buffer.copy_(mean[name])
    return server.model


@pytest.mark.parametrize(
    ("values", "optimizer", "factor"),
    [
        ({"local_steps": 3}, torch.optim.SGD, lambda r: 1),
        ({"local_steps": 3, "proximal_mu": 2.0}, torch.optim.SGD, lambda r: 1),
        ({"local_steps": 4, "local_momentum": 0.8, "proximal_mu": 1}, torch.optim.SGD, lambda r: 1),
        ({"optimizer": "momentum"}, lambda p: torch.optim.SGD(p, momentum=0.9), lambda r: 1),
        ({"optimizer": "adam"}, torch.optim.Adam, lambda r: 1),
        ({"schedule": "inverse-sqrt"}, torch.optim.SGD, lambda r: r**-0.5),
        ({"schedule": "cosine"}, torch.optim.SGD, lambda r: np.cos(np.pi * (r - 1) / 12) ** 2),
        (
            {"task": f"{EXAMPLES}/my_task.py:Spirals", "local_steps": 2},
            torch.optim.SGD,
            lambda r: 1,
        ),
    ],
)
def test_learning_settings_equal_torch_by_hand(values, optimizer, factor):
    settings = fl_ris.Settings(
        **{"task": BLOBS, "scheme": "ideal", "rounds": 6, "engine": "local", **values}
    )
    assert (
        distance(fl_ris.train(settings).model, federated_by_hand(settings, optimizer, factor))
        < 2e-5
    )


def test_training_leaves_torchs_global_state_as_it_was():
    before = torch.get_rng_state(), torch.get_num_threads()
    train(task=f"{EXAMPLES}/my_task.py:Spirals")
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(
    "task",
    [
        "mnist-5k",
        "mnist-5k(augment=true)",
        "ridge",
        "localization",
        "test_updates:Zoo(name=residual)",
        "test_updates:Zoo(name=batch norm)",
    ],
)
def test_cuda_gives_the_cpus_model(task):
    on_cpu, on_gpu, again = (
        train(task=task, accelerator=a, rounds=20).model for a in ("cpu", "cuda", "cuda")
    )
    assert distance(on_gpu, on_cpu) < 1e-4
    assert distance(again, on_gpu) == 0
    paths = [Trainer(fl_ris.Settings(task=task, accelerator=a)).one_pass for a in ("cpu", "cuda")]
    assert type(paths[0]) is type(paths[1])
