"""The interface of a task."""

import hashlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from fl_ris.settings import Settings, Setup
from fl_ris.settings.names import Name
from fl_ris.settings.plugins import Plugin
from fl_ris.settings.task_defaults import Values
from fl_ris.system.commands import data_cache
from fl_ris.tasks.datasets import read_examples, with_class_labels
from fl_ris.tasks.examples import Examples, Federation
from fl_ris.tasks.generators import seeded
from fl_ris.tasks.splits import split
from fl_ris.tasks.tensors import bytes_of

Method = TypeVar("Method", bound=Callable[..., Tensor])

_EVALUATION_BATCH = 500


def per_example(method: Method) -> Method:
    """Declares that a task's `prepare` or `loss` gives a result for each example from that example
    alone. It may then be called once for many devices' batches, which is faster."""
    method.is_per_example = True  # type: ignore[attr-defined]
    return method


def is_per_example(method: Callable[..., Tensor]) -> bool:
    return getattr(method, "is_per_example", False)


class Task(Plugin):
    """A model and its data. Only `data` and `model` have to be written for a classifier."""

    defaults: ClassVar[Values] = {}  # settings that suit it; they add to its base classes'
    defaults_by_scheme: ClassVar[Mapping[str, Values]] = {}  # further ones, by a scheme's name
    higher_is_better: ClassVar[bool | None] = None  # of the main score, unless its name says it

    def reads(self, settings: Setup) -> set[str]:
        """Those of the split, the batches and the local steps."""
        skew = {"dirichlet_alpha"} if settings.split == "dirichlet" else set()
        local = {"proximal_mu", "local_momentum"} if settings.local_steps > 1 else set()
        return {"split", "batch_size", "weighting", "local_steps", *skew, *local}

    @abstractmethod
    def model(self) -> nn.Module:
        """A new model. The random generators of torch, NumPy and Python are seeded for it."""

    def set_training_mode(self, model: nn.Module) -> None:
        """Override it to keep some layers, such as a backbone's BatchNorm, in eval mode."""
        model.train()

    def data(self, data_dir: Path | None) -> tuple[Any, Any]:
        """The training and the test set: each a torch `Dataset`, or a pair (inputs, targets)."""
        raise NotImplementedError("a task needs a method data(data_dir) or deal(settings)")

    def deal(self, settings: Settings) -> Federation:
        """The data of one run, divided among the devices."""
        train, test = loaded_data(self, settings.data_dir)
        return Federation(self.for_training(train), test, *split(train, settings))

    def for_training(self, examples: Examples) -> Examples:
        return examples

    @per_example
    def prepare(self, inputs: Tensor) -> Tensor:
        """Turn a batch of stored inputs into the model's, in training and in evaluation."""
        return inputs

    @per_example
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The loss of each example, [examples], or their mean."""
        if outputs.ndim == 2 and outputs.T.is_contiguous() and targets.ndim == 1:
            # The shared pass stores outputs class by class, and so torch takes a third of the time.
            return nn.functional.cross_entropy(outputs.T[None], targets[None], reduction="none")[0]
        return nn.functional.cross_entropy(outputs, targets, reduction="none")

    def predicted(self, model: nn.Module, inputs: Any) -> Any:
        """The model's outputs for inputs in the form in which `data` gives them."""
        stored = Examples.of(inputs, np.zeros(len(inputs))).inputs
        return model(self.prepare(stored.clone()))

    @property
    def weight_decay(self) -> float:
        """λ of the penalty λ‖θ‖²/2 in every device's loss."""
        return 0.0

    def evaluate(self, model: nn.Module, test: Examples) -> dict[str, float]:
        """Columns for metrics.csv. The first is the task's main score.

        Accuracy is given for class labels and an output for each class.
        """
        sums: Counter[str] = Counter()
        batches = test.inputs.split(_EVALUATION_BATCH), test.targets.split(_EVALUATION_BATCH)
        for inputs, targets in zip(*batches, strict=True):
            outputs = model(self.prepare(inputs.clone()))  # which may write in place
            totals: dict[str, Any] = {}
            if test.has_labels and _are_class_scores(outputs):
                totals["test_accuracy"] = int((outputs.argmax(dim=1) == targets).sum())
            totals["test_loss"] = float(self.loss(outputs, targets).mean()) * len(targets)
            sums.update(totals)
        return {name: total / len(test) for name, total in sums.items()}

    def gradient(self, model: nn.Module, batch: Examples) -> tuple[Tensor, Tensor]:
        """The mean loss of one batch, and its gradient as one vector, without the penalty."""
        return differentiated(mean_loss(self, model, batch), model)


class OneRowEach(Task):
    """Each device holds one example, so there is no split, no batch and no weight to choose."""

    def reads(self, settings: Setup) -> set[str]:
        return super().reads(settings) & {"local_steps", "proximal_mu", "local_momentum"}


def _are_class_scores(outputs: Any) -> bool:
    return isinstance(outputs, Tensor) and outputs.ndim == 2 and outputs.shape[1] > 1


def mean_loss(task: Task, model: nn.Module, batch: Examples) -> Tensor:
    return task.loss(model(task.prepare(batch.inputs)), batch.targets).mean()


def differentiated(loss: Tensor, model: nn.Module) -> tuple[Tensor, Tensor]:
    """The loss, and its gradient as one vector."""
    trainable = [p for p in model.parameters() if p.requires_grad]
    for parameter in trainable:
        parameter.grad = None
    loss.backward()
    return loss.detach(), torch.cat([_gradient_of(parameter) for parameter in trainable])


def _gradient_of(parameter: Tensor) -> Tensor:
    gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    if gradient.layout != torch.strided:
        gradient = gradient.to_dense()
    if gradient.is_complex():
        gradient = torch.view_as_real(gradient.resolve_conj())
    return gradient.reshape(-1)


@data_cache
def loaded_data(task: Task, data_dir: Path | None) -> tuple[Examples, Examples]:
    """A task's data, read once for all the runs of one command."""
    with seeded(0, "data"):
        train, test = task.data(data_dir)
        return examples_for(task, train), examples_for(task, test)


def data_checksum(task: Task, settings: Settings) -> str | None:
    """Of its examples, whatever the seed. None if the settings or a named file decide them."""
    if Name.parse(settings.task).is_data:
        return None
    if type(task).data is not Task.data:
        return _checksum(*loaded_data(task, settings.data_dir))
    if task.is_built_in:
        return None
    with seeded(0, "data"):
        federation = task.deal(settings.replace(seed=0))
    return _checksum(federation.train, federation.test)


@data_cache
def _checksum(*sets: Examples) -> str:
    checksum = hashlib.sha256()
    for tensor in (tensor for examples in sets for tensor in (examples.inputs, examples.targets)):
        checksum.update(bytes_of(tensor).data)
    return checksum.hexdigest()


def examples_for(task: Task, source: Any) -> Examples:
    examples = read_examples(source)
    return with_class_labels(examples) if type(task).loss is Task.loss else examples


def standardised(features: Any, like: Any) -> Any:
    """Columns shifted and scaled by the mean and deviation of the rows `like`, in float32."""
    spread, varies = like.std(axis=0, dtype=np.float64), (like != like[0]).any(axis=0)
    centred = features - like.mean(axis=0, dtype=np.float64)
    return (centred / np.where(varies, spread, 1)).astype(np.float32)
