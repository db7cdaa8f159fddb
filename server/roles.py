"""Tells which of a ServerApp's arrays are trained, and which must stay exact."""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from fl_ris.errors import InputError
from fl_ris.settings import Settings
from fl_ris.tasks.layout import Arrays, Layout

if TYPE_CHECKING:
    from torch import nn

# The names that torch's own layers give their parameters and their statistics.
_PARAMETER = re.compile(r"((in|q|k|v)_proj_)?(weight|bias)(_(ih|hh|hr)(_l\d+(_reverse)?)?)?")
_STATISTIC = re.compile(r"running_(mean|var)")
# With these, weights and buffers are averaged alike.
_PLAIN_MEAN = {"scheme": "ideal", "codec": "none", "optimizer": "sgd", "schedule": "constant"}


def is_list(arrays: Collection[str]) -> bool:
    """Flower names the arrays of a list "0", "1", ..."""
    return list(arrays) == list(map(str, range(len(arrays))))


def layout_for(
    arrays: Arrays,
    model: "nn.Module | None",
    buffers: Collection[str | int] | None,
    settings: Settings,
) -> Layout:
    if model is not None:
        layout = Layout.of_model(model, _keys_in(model, arrays))
    else:
        exact = _named_buffers(arrays, buffers, settings)
        trainable = [name for name in arrays if name not in exact and _can_train(arrays[name])]
        layout = Layout(arrays, trainable, {})
    if not layout.dimension:
        raise InputError("the initial arrays hold nothing to train; give the model's weights")
    return layout


def _can_train(array: np.ndarray) -> bool:
    return array.dtype.kind in "fc" and bool(np.isfinite(array).all())


def _keys_in(model: "nn.Module", arrays: Arrays) -> dict[str, str]:
    """Each array's key in the model's state_dict."""
    tensors = model.state_dict()
    if arrays.keys() <= tensors.keys():
        return {name: name for name in arrays}
    shapes = [array.shape for array in arrays.values()]
    for keys in (list(tensors), [key for key, _ in model.named_parameters()]):
        if is_list(arrays) and shapes == [tensors[key].shape for key in keys]:
            return dict(zip(arrays, keys, strict=True))
    raise InputError(
        f"the arrays {_some(arrays.keys() - tensors.keys())} are not the model's; "
        "in the model's place, give buffers=[...] with those that are not trained"
    )


def _named_buffers(
    arrays: Arrays, buffers: Collection[str | int] | None, settings: Settings
) -> set[str]:
    if buffers is not None:
        by_position = dict(enumerate(arrays))
        names = {by_position.get(key, key) for key in buffers}  # type: ignore[arg-type]
        if unknown := names - arrays.keys():
            raise InputError(f"buffers names {_some(unknown)}, but the arrays are {_some(arrays)}")
        return set(map(str, names))
    endings = {name: name.rpartition(".")[2] for name in arrays if _can_train(arrays[name])}
    statistics = {name for name, ending in endings.items() if _STATISTIC.fullmatch(ending)}
    unknown = {name for name, ending in endings.items() if not _PARAMETER.fullmatch(ending)}
    is_plain_mean = all(getattr(settings, name) == value for name, value in _PLAIN_MEAN.items())
    if unknown - statistics and len(endings) > 1 and not is_plain_mean:
        raise InputError(
            f"the arrays {_some(unknown - statistics)} may be statistics, such as a moving "
            "variance, which must not go over the air; give the Strategy the model, or their "
            "names or positions as buffers=[...], or buffers=[] if all are trained"
        )
    return statistics


def _some(names: Collection[object]) -> str:
    return ", ".join(sorted(map(str, names))[:6]) + ", ..." * (len(names) > 6)
