"""A few training steps before the run, to refuse a task that would give a wrong number or fail."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fl_ris.arrays import Real, row_norms
from fl_ris.settings import Settings
from fl_ris.tasks.base import Task
from fl_ris.tasks.examples import Examples, Shards
from fl_ris.tasks.generators import seeded
from fl_ris.tasks.layout import ModelState
from fl_ris.tasks.learner import Learner
from fl_ris.tasks.tensors import bytes_of

_REPEAT_TOLERANCE = 1e-4  # some GPU kernels add in an order that varies


def rehearse(settings: Settings, train: Examples, shards: Shards, first_device: int = 0) -> None:
    """Raises ValueError with the cause, or what the task raises."""
    fresh, used = Learner(settings), Learner(settings)
    start, batch_sizes = fresh.state(), np.minimum(shards.sizes, settings.batch_size)
    largest, smallest = int(batch_sizes.argmax()), int(batch_sizes.argmin())

    def step(learner: Learner, device: int = largest) -> Real:
        with seeded(settings.seed, "rehearsal"):
            batch = train.take(shards[device][: batch_sizes[device]])
            _, gradient, after = learner.gradient(start, batch)
        return gradient + (after.weights - start.weights)

    _check_loss(used, start, train, int(batch_sizes[largest]))
    _check_that_it_forgets(step, fresh, used)
    try:
        step(used, smallest)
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
    if train.targets.shape[1:] == outputs.shape[1:] and not train.targets.is_floating_point():
        raise ValueError("the targets are whole numbers for each class; give targets.argmax(1)")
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
        if n == 1 or len(tensors) < 2 or not _pairs_examples(tensors[0], tensors[1], n):
            return function(*args, **(kwargs or {}))
        result = None if name.endswith("_loss") else function(*args, **(kwargs or {}))
        if result is None or tuple(getattr(result, "shape", ())).count(n) > 1:
            raise ValueError(
                f"the loss joins the shapes {list(tensors[0].shape)} and {list(tensors[1].shape)}, "
                "which compares each output with every target; give them the same shape"
            )
        return result


def _pairs_examples(a: Tensor, b: Tensor, examples: int) -> bool:
    """Whether broadcasting an output and a target would set their axes of examples crosswise."""
    longer, shorter = (a, b) if a.ndim > b.ndim else (b, a)
    if a.requires_grad == b.requires_grad or not longer.ndim > shorter.ndim > 0:
        return False
    return len(a) == len(b) == examples and longer.shape[-shorter.ndim] == 1


def _check_that_it_forgets(step: Callable[[Learner], Real], fresh: Learner, used: Learner) -> None:
    """A device gets only the state_dict and a seed. Any other memory would make the result depend
    on which devices share a process, and be lost in `resume`."""
    first, remembered = step(fresh), dict(_unsaved_values(fresh.model))
    second = step(used)
    step(fresh)
    for name, value in _unsaved_values(fresh.model):
        if name in remembered and value != remembered[name]:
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
                yield f"{prefix}.{key}".lstrip("."), bytes_of(value).tobytes()
            elif isinstance(value, int | float):
                yield f"{prefix}.{key}".lstrip("."), repr(value)
