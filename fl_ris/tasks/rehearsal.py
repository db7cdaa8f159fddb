"""A few training steps before the run, to refuse a task that would give a wrong number or fail."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fl_ris.arrays import Real, row_norms
from fl_ris.layout import ModelState
from fl_ris.settings import Settings
from fl_ris.tasks.base import Task
from fl_ris.tasks.examples import Examples, Shards
from fl_ris.tasks.generators import seeded
from fl_ris.tasks.learner import Learner

_REPEAT_TOLERANCE = 1e-4  # some GPU kernels add in an order that varies


def rehearse(
    learner: Learner, train: Examples, shards: Shards, settings: Settings, first_device: int = 0
) -> None:
    """Raises ValueError with the cause, or what the task raises. The learner is spent."""
    start, batch_sizes = learner.state(), np.minimum(shards.sizes, settings.batch_size)

    def step(device: int) -> Real:
        with seeded(settings.seed, "rehearsal"):
            batch = train.take(shards[device][: batch_sizes[device]])
            _, gradient, after = learner.gradient(start, batch)
        return gradient + (after.weights - start.weights)

    largest, smallest = int(batch_sizes.argmax()), int(batch_sizes.argmin())
    _check_loss(learner, start, train, int(batch_sizes[largest]))
    _check_that_it_repeats(learner.model, lambda: step(largest))
    try:
        step(smallest)
    except Exception as error:
        raise ValueError(
            f"device {first_device + smallest} holds only {batch_sizes[smallest]} of the examples, "
            f"too few for the model ({error}); take fewer devices or a more even split"
        ) from None


def _check_loss(learner: Learner, start: ModelState, train: Examples, batch_size: int) -> None:
    task, shapes = learner.task, list[tuple[int, ...]]()
    for size in (batch_size, batch_size + 1):
        learner.load(start)
        with seeded(0, "rehearsal"):
            batch = train.take(np.arange(size) % len(train))
            try:
                outputs = learner.model(task.prepare(batch.inputs))
            except Exception:
                if shapes:  # a model may be built for one size of batch
                    return
                raise
            if type(task).loss is Task.loss:
                _check_classes(outputs, train)
            with _LossWatch(size):
                loss = task.loss(outputs, batch.targets)
        if not isinstance(loss, Tensor) or not loss.requires_grad:
            raise ValueError("the loss must be a tensor that depends on the trainable parameters")
        shapes.append(loss.shape)
    if shapes[0][1:2] == (batch_size,) and shapes[1][1:2] == (batch_size + 1,):
        raise ValueError(
            f"the loss of {batch_size} examples has the shape {list(shapes[0])}, a value for each "
            "pair of them; give outputs and targets the same shape"
        )


def _check_classes(outputs: Any, train: Examples) -> None:
    if not isinstance(outputs, Tensor) or outputs.ndim < 2 or outputs.shape[1] == 1:
        raise ValueError(
            "the default loss needs one tensor with an output for each class; for two classes give "
            "the model two outputs, or give the task a method loss(outputs, targets)"
        )
    if train.has_labels and (highest := int(train.targets.max())) >= outputs.shape[1]:
        raise ValueError(
            f"the labels go up to {highest}, but the model has {outputs.shape[1]} outputs; "
            "number the classes from 0, with an output for each"
        )


class _LossWatch(TorchFunctionMode):
    """Sees each torch call in the loss, since a mean at its end would hide these two mistakes."""

    def __init__(self, examples: int) -> None:
        super().__init__()
        self._examples = examples

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, n = getattr(function, "__name__", ""), self._examples
        tensors = [value for value in args if isinstance(value, Tensor)]
        if name == "cross_entropy" and tensors and tensors[0].shape[1:] == (1,):
            raise ValueError(
                "cross_entropy of a single output is always 0; use binary_cross_entropy_with_logits"
            )
        is_column_and_row = {tuple(t.shape) for t in tensors} >= {(n, 1), (n,)}
        is_output_and_target = {t.requires_grad for t in tensors} == {True, False}
        if n == 1 or not (is_column_and_row and is_output_and_target):
            return function(*args, **(kwargs or {}))
        result = None if name.endswith("_loss") else function(*args, **(kwargs or {}))
        if result is None or getattr(result, "shape", None) == (n, n):
            raise ValueError(
                f"the loss joins the shapes [{n}, 1] and [{n}], which compares each output with "
                "every target; give outputs and targets the same shape"
            )
        return result


def _check_that_it_repeats(model: nn.Module, step: Callable[[], Real]) -> None:
    """A device gets only the state_dict and a seed. Any other memory would make the result depend
    on which devices share a process, and be lost in `resume`."""
    first, remembered = step(), dict(_unsaved_values(model))
    second = step()
    for name, value in _unsaved_values(model):
        if name in remembered and not np.array_equal(value, remembered[name], equal_nan=True):
            raise ValueError(
                f"the model's {name} changes with every step, but is not in its state_dict, so it "
                "would differ between engines and after resume; keep it with register_buffer"
            )
    if row_norms(second - first) > _REPEAT_TOLERANCE * row_norms(first):
        raise ValueError(
            "the same batch, weights and seed give two different updates; keep all state in "
            "buffers, and draw from the global generator of torch, NumPy or random"
        )


def _unsaved_values(model: nn.Module) -> Iterator[tuple[str, Any]]:
    """The numbers and tensors that layers hold outside the state_dict."""
    for prefix, layer in model.named_modules():
        unsaved = {key: layer._buffers[key] for key in layer._non_persistent_buffers_set}
        for key, value in (vars(layer) | unsaved).items():
            if isinstance(value, Tensor) and not value.is_sparse:
                yield f"{prefix}.{key}".lstrip("."), value.numpy(force=True).copy()
            elif isinstance(value, int | float):
                yield f"{prefix}.{key}".lstrip("."), value
