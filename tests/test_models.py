"""A user's task trains as a plain PyTorch loop would train it, or is refused at the start."""

# ruff: noqa: NPY002
import random
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import example, given, settings, strategies as st
from support import distance, flat, train
from torch import nn
from torch.nn import functional

import fl_ris
from fl_ris.clients import Trainer
from fl_ris.tasks.generators import seeded
from fl_ris.tasks.learner import Learner

WIDTH = 4


class Wrapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(WIDTH, WIDTH)


class Residual(Wrapped):
    def forward(self, x):
        y = self.layer(x)
        y += x
        return functional.relu(y, inplace=True)


class OverwritesItsSkip(Wrapped):
    def forward(self, x):
        y = skip = self.layer(x)
        y += x
        return y + skip


class NoGrad(Wrapped):
    def forward(self, x):
        with torch.no_grad():
            y = self.layer(x)
        return x + y


class NoGradByDecorator(Wrapped):
    @torch.no_grad()
    def forward(self, x):
        return self.layer(x)


class Detached(Wrapped):
    def forward(self, x):
        return x + self.layer(x).detach()


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1.0

    @staticmethod
    def backward(context, gradient):
        return -gradient


class Reversed(Wrapped):
    def forward(self, x):
        return Reverse.apply(self.layer(x))


class Clamped(Wrapped):
    def forward(self, x):
        self.layer.weight.data.clamp_(-0.3, 0.3)
        return self.layer(x)


class Buffered(Wrapped):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.tensor(2**60 + 1))
        self.register_buffer("mask", torch.tensor([0, 0, 0, -torch.inf]))
        self.register_buffer("is_on", torch.tensor([True, False, True, True]))
        self.register_buffer("mean", torch.zeros(WIDTH))
        self.constant = torch.ones(2, dtype=torch.bfloat16)

    def forward(self, x):
        if self.training:
            self.count += 2
            self.mean = 0.9 * self.mean + 0.1 * x.mean(dim=0).detach()
        return x + (self.layer(x - self.mean) + self.mask).softmax(dim=1) * self.is_on


class SometimesSkipped(Wrapped):
    def forward(self, x):
        return x if random.random() < 0.5 else self.layer(x)


class Complex(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(WIDTH, WIDTH, dtype=torch.cfloat)

    def forward(self, x):
        return self.layer(x.cfloat()).abs()


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(2, WIDTH, sparse=True, max_norm=1)

    def forward(self, x):
        return x + self.table((x[:, 0] > 0).long())


def linear(change=lambda layer: None):
    change(layer := nn.Linear(WIDTH, WIDTH))
    return layer


def tied():
    first, second = linear(), linear()
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


def halve_gradient(parameter):
    parameter.grad /= 2


def patch(layer):
    layer.forward = lambda x: functional.linear(x, layer.weight.detach(), layer.bias)


SHARED_PASS = {
    "linear": linear,
    "tanh": nn.Tanh,
    "residual": Residual,
    "frozen": lambda: linear().requires_grad_(False),
    "zero": lambda: linear(lambda layer: nn.init.zeros_(layer.weight)),
    "norm": lambda: nn.BatchNorm1d(WIDTH),
    "norm_in_eval_mode": lambda: nn.BatchNorm1d(WIDTH).eval(),
    "dropout": lambda: nn.Dropout(0.3),
}
LOOP = {
    "no_grad": NoGrad,
    "no_grad_by_decorator": NoGradByDecorator,
    "detached": Detached,
    "overwrites": OverwritesItsSkip,
    "reversed": Reversed,
    "clamped": Clamped,
    "buffered": Buffered,
    "skipped": SometimesSkipped,
    "complex": Complex,
    "embedded": Embedded,
    "tied": tied,
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(linear()),
    "spectral_norm": lambda: nn.utils.parametrizations.spectral_norm(linear()),
    "patched": lambda: linear(patch),
    "gradient_hook": lambda: linear(lambda m: m.weight.register_hook(lambda g: g.tril())),
    "late_hook": lambda: linear(
        lambda m: m.bias.register_post_accumulate_grad_hook(halve_gradient)
    ),
    "forward_hook": lambda: linear(lambda m: m.register_forward_hook(lambda m, x, y: 2 * y)),
    "backward_hook": lambda: linear(
        lambda m: m.register_full_backward_pre_hook(lambda m, g: (g[0] / 2,))
    ),
}
BLOCKS = SHARED_PASS | LOOP


class Points(fl_ris.Task):
    """Each device holds less than a batch, so that it uses all it holds."""

    defaults: ClassVar = {"devices": 3, "split": "iid", "learning_rate": 0.2, "scheme": "ideal"}

    def pair(self):
        x = torch.randn(50, WIDTH)
        return x, (x[:, 0] * x[:, 1] > 0).long()

    def data(self, data_dir):
        return (pair := self.pair()), pair

    def model(self):
        return nn.Linear(WIDTH, 2)


class Built(Points):
    blocks: str

    def model(self):
        """Its head starts at zero, so the first gradients show nothing of the blocks."""
        head = nn.Linear(WIDTH, 2)
        nn.init.zeros_(head.weight)
        return nn.Sequential(linear(), *(BLOCKS[name]() for name in self.blocks.split()), head)


def plain_loop(run):
    """FedAvg with torch alone. Of fl-ris it takes the first weights, the shards and the seeds."""
    learner = Learner(run)
    task, server, data = learner.task, learner.model, learner.task.deal(run)
    for round in range(1, run.rounds + 1):
        states = []
        for device in range(run.devices):
            model = task.model().train()
            model.load_state_dict(server.state_dict())
            optimizer, rows = (
                torch.optim.SGD(model.parameters(), run.learning_rate),
                data.shards[device],
            )
            with seeded(run.seed, "dropout", round, device):
                for _ in range(run.local_steps):
                    optimizer.zero_grad()
                    outputs = model(data.train.inputs[rows])
                    functional.cross_entropy(outputs, data.train.targets[rows]).backward()
                    optimizer.step()
            states.append(model.state_dict())
        server.load_state_dict({k: mean([state[k] for state in states]) for k in states[0]})
    return server.state_dict()


def mean(tensors):
    if tensors[0].is_floating_point() or tensors[0].is_complex():
        return torch.stack(tensors).mean(dim=0)
    assert all(torch.equal(tensor, tensors[0]) for tensor in tensors)
    return tensors[0]


def check_against_plain_loop(blocks, local_steps=1):
    task = f"test_models:Built(blocks={' '.join(blocks)})"
    run = fl_ris.Settings(task=task, rounds=4, local_steps=local_steps, engine="local")
    found = fl_ris.train(run).model.state_dict()
    torch.testing.assert_close(found, plain_loop(run), rtol=1e-3, atol=2e-5)
    assert all(found[k] == 2**60 + 1 + 8 * local_steps for k in found if k.endswith(".count"))
    return run


@settings(max_examples=60)
@given(
    blocks=st.lists(
        st.sampled_from(list(SHARED_PASS)) | st.sampled_from(list(LOOP)), min_size=1, max_size=4
    ),
    local_steps=st.sampled_from([1, 1, 3]),
)
@example(blocks=["buffered", "norm", "tied", "clamped"], local_steps=3)
def test_any_model_trains_as_in_a_plain_loop(blocks, local_steps):
    check_against_plain_loop(blocks, local_steps)


@pytest.mark.parametrize("block", BLOCKS)
def test_each_block_trains_as_in_a_plain_loop_and_shares_a_pass_only_where_certain(block):
    run = check_against_plain_loop([block])
    assert (Trainer(run).one_pass is not None) == (block in SHARED_PASS)


def test_a_hook_on_all_modules_takes_the_loop():
    with nn.modules.module.register_module_forward_hook(lambda layer, x, y: y / 2):
        assert Trainer(check_against_plain_loop(["linear"])).one_pass is None


def test_under_a_radio_a_layer_that_no_device_moves_stays_exact_and_costs_no_airtime():
    run = fl_ris.Settings(task="test_models:Built(blocks=no_grad buffered)", scheme="II")
    result, start = train(**run.given(), power_dbm=30), Learner(run).model
    assert torch.equal(result.model[1].layer.weight, start[1].layer.weight)
    assert not torch.equal(result.model[0].weight, start[0].weight)
    assert torch.equal(result.model[2].mask, start[2].mask)
    assert result.metrics["channel_uses"].tolist() == [10, 50, 50, 50, 50]  # first the head alone


class KeptInEvalMode(Built):
    def set_training_mode(self, model):
        model.train()[1].eval()


def test_a_task_may_keep_a_layer_in_eval_mode():
    assert not train(task="test_models:KeptInEvalMode(blocks=norm)").model[1].running_mean.any()


BACKBONE = nn.Sequential(nn.BatchNorm1d(WIDTH), nn.Dropout(0.2)).requires_grad_(False)


class LoadedOnce(Points):
    def model(self):
        return nn.Sequential(BACKBONE, nn.Linear(WIDTH, 2))


def test_layers_that_a_task_builds_once_are_shared_by_no_evaluation_and_no_later_run():
    often, seldom = (train(task="test_models:LoadedOnce", eval_every=n).model for n in (1, 9))
    assert distance(often, seldom) == 0
    assert often[0][0].running_mean.any()
    assert not BACKBONE[0].running_mean.any()


class Lazy(Points):
    def model(self):
        return nn.LazyLinear(2)


class Shaped(Points):
    form: str

    def data(self, data_dir):
        x, y = self.pair()
        rows = {
            "dicts": [{"label": int(b), "image": a} for a, b in zip(x, y, strict=True)],
            "lists": list(zip(x.tolist(), y.tolist(), strict=True)),
            "float labels": (x, y.double()),
            "a column of labels": (x, y[:, None]),
            "pandas": (pd.DataFrame(x.numpy()), pd.Series(y.numpy())),
            "two inputs": [((a, a), b) for a, b in zip(x, y, strict=True)],
            "two arrays of inputs": ((x, x), y),
            "three keys": [{"ids": a, "mask": a, "label": 0} for a in x],
            "text labels": [(a, "cat") for a in x],
            "a loader": torch.utils.data.DataLoader(x),
            "real targets": (x, x[:, 0]),
            "two real targets": (x, x[:, :2]),
            "one-hot": (x, functional.one_hot(y)),
            "tuples of rows": (tuple(x.numpy()), tuple(y.tolist())),
            "labels from 1": (x, y + 1),
            "labels of -1": (x, 2 * y - 1),
        }[self.form]
        return rows, rows


@pytest.mark.parametrize(
    "form", ["dicts", "lists", "float labels", "a column of labels", "pandas", "tuples of rows"]
)
def test_data_in_other_forms_trains_like_a_pair_of_tensors(form):
    found, expected = (train(task=f"test_models:{t}") for t in (f"Shaped(form={form})", "Points"))
    assert distance(found.model, expected.model) == 0
    assert found.summary["test_accuracy"] == expected.summary["test_accuracy"]


def test_lazy_layers_are_sized_by_the_data():
    assert (
        distance(train(task="test_models:Lazy").model, train(task="test_models:Points").model) == 0
    )


class Jittered(torch.utils.data.TensorDataset):
    readings: ClassVar = []

    def __getitem__(self, row):
        x, y = super().__getitem__(row)
        draws = (float(torch.rand(())), np.random.random(), random.random())
        self.readings.append(draws)
        return x + torch.tensor([*draws, 0]) / 10, y


class Augmented(Points):
    def data(self, data_dir):
        return Jittered(*(pair := self.pair())), pair


def test_augmentation_is_drawn_for_each_batch_and_still_repeats_and_resumes(tmp_path):
    run = fl_ris.Settings(task="test_models:Augmented", engine="local", local_steps=2)
    trainer, state = Trainer(run), Learner(run).state()
    Jittered.readings.clear()
    for round in (1, 2):
        trainer.updates(state, np.arange(3), round, 0.1)
    assert len(set(np.ravel(Jittered.readings))) == 2 * 2 * 50 * 3  # rounds, steps, rows, draws

    whole = fl_ris.train(run, rounds=6, nodes=3).model
    np.testing.assert_allclose(flat(fl_ris.train(run, rounds=6).model), flat(whole), atol=1e-6)
    fl_ris.train(run, rounds=3, out=tmp_path, nodes=3)
    np.testing.assert_array_equal(flat(fl_ris.resume(tmp_path, rounds=6).model), flat(whole))


class Counting(nn.Linear):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return super().forward(x) * min(self.steps / 1000, 1)


class OwnGenerator(nn.Linear):
    def forward(self, x):
        return super().forward(x) * np.random.default_rng().random()


class WithExtraState(nn.Linear):
    def get_extra_state(self):
        return {"version": 2}


def aliased():
    model = nn.Sequential(linear(), linear())
    model[1].weight = nn.Parameter(model[0].weight.T)
    return model


class CentredOnce(nn.Linear):
    centre = None

    def forward(self, x):
        self.centre = x.mean(dim=0) if self.centre is None else self.centre
        return super().forward(x - self.centre)


class ErasedInPlace(Points):
    def data(self, data_dir):
        class Erasing(torch.utils.data.TensorDataset):
            def __getitem__(self, row):
                x, y = super().__getitem__(row)
                x[random.randrange(WIDTH)] = 0
                return x, y

        return Erasing(*self.pair()), self.pair()


BAD_MODELS = {
    "one output": lambda: nn.Sequential(nn.Linear(WIDTH, 1), nn.Sigmoid()),
    "counting": lambda: Counting(WIDTH, 2),
    "own generator": lambda: OwnGenerator(WIDTH, 2),
    "extra state": lambda: WithExtraState(WIDTH, 2),
    "aliased": aliased,
    "set once": lambda: CentredOnce(WIDTH, 2),
    "uninitialised": lambda: linear(lambda layer: nn.init.constant_(layer.bias, torch.nan)),
}
BAD_LOSSES = {
    "pairs": lambda outputs, targets: (outputs - targets) ** 2,
    "their mean": lambda outputs, targets: ((outputs - targets) ** 2).mean(),
    "torch's": lambda outputs, targets: functional.mse_loss(outputs, targets.float()),
    "transposed": lambda outputs, targets: (outputs - targets[None]) ** 2,
    "three axes": lambda outputs, targets: (outputs[:, None] - targets[:, None]).square().mean(),
    "one class": lambda outputs, targets: functional.cross_entropy(outputs, 0 * targets),
    "a number": lambda outputs, targets: outputs.sum().item(),
}


class BadModel(Points):
    name: str

    def model(self):
        return BAD_MODELS[self.name]()


class BadLoss(Points):
    name: str

    def model(self):
        return nn.Linear(WIDTH, 1)

    def loss(self, outputs, targets):
        return BAD_LOSSES[self.name](outputs, targets)


class Unseedable(Points):
    def data(self, data_dir):
        class Noisy(torch.utils.data.TensorDataset):
            def __getitem__(self, row):
                x, y = super().__getitem__(row)
                return x + np.random.default_rng().random(), y

        return Noisy(*self.pair()), self.pair()


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("BadModel(name=one output)", "give the model two outputs"),
        ("BadModel(name=counting)", "steps changes with every step"),
        ("BadModel(name=own generator)", "two different updates"),
        ("BadModel(name=extra state)", "_extra_state in the state_dict"),
        ("BadModel(name=aliased)", "in the same memory"),
        ("BadModel(name=set once)", "two different updates"),
        ("BadLoss(name=three axes)", "compares each output with every target"),
        ("ErasedInPlace", "change a copy"),
        ("Shaped(form=two real targets)", "give the task a method loss"),
        ("Shaped(form=one-hot)", "targets.argmax(1)"),
        ("BadModel(name=uninitialised)", "bias starts with values that are not finite"),
        ("BadLoss(name=pairs)", "compares each output with every target"),
        ("BadLoss(name=their mean)", "same shape (test_models.py, line"),
        ("BadLoss(name=torch's)", "compares each output with every target"),
        ("BadLoss(name=transposed)", "has the shape [17, 17]"),
        ("BadLoss(name=one class)", "is always 0"),
        ("BadLoss(name=a number)", "must be a tensor"),
        ("Unseedable", "no run would repeat"),
        ("Shaped(form=two inputs)", "join several with torch.cat"),
        ("Shaped(form=two arrays of inputs)", "join several with torch.cat"),
        ("Shaped(form=three keys)", "do not tell the input from the target"),
        ("Shaped(form=text labels)", "encode it as numbers"),
        ("Shaped(form=a loader)", "data gave a DataLoader"),
        ("Shaped(form=real targets)", "give the task a method loss"),
        ("Shaped(form=labels of -1)", "give the task a method loss"),
        ("Shaped(form=labels from 1)", "number the classes from 0"),
    ],
)
def test_a_task_that_would_mislead_is_refused_in_one_line_before_any_work(
    cli, tmp_path, task, message
):
    code, output = cli(
        "--task", f"test_models:{task}", "--engine", "local", "--out", tmp_path / "run"
    )
    assert (code, message in output, output.count("\n")) == (2, True, 1), output
    assert not (tmp_path / "run").exists()


def test_a_device_too_small_for_batch_norm_is_named_at_the_start():
    with pytest.raises(fl_ris.InputError, match="device 20 holds only 1 of the examples"):
        train(task="test_models:Built(blocks=norm)", devices=30)
