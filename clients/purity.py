"""Decides whether a trace of a model would show all that the model does.

A trace records tensor operations and nothing else. It misses hooks, `no_grad`, a custom backward
pass, and whatever Python does on the side. So a model's own `forward` may name only its layers,
its constants and the operations listed here.
"""

import dis
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import nn
from torch.nn import functional

SHARED = (nn.Linear, nn.Conv1d, nn.Conv2d)
DROPOUTS = (nn.Dropout, nn.Dropout2d)
TAPPED = (*SHARED, *DROPOUTS, nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)
LAYERS = (
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish, nn.Softplus),
    *(nn.Hardswish, nn.Tanh, nn.Sigmoid, nn.Softmax, nn.LogSoftmax),
    *(nn.Identity, nn.Flatten, nn.Unflatten),
    *(nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d),
    *(nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, *TAPPED),
)
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_FUNCTION_NAMES = (
    *("relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus"),
    *("hardswish", "tanh", "sigmoid", "softmax", "log_softmax", "max_pool1d", "max_pool2d"),
    *("avg_pool1d", "avg_pool2d", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "dropout"),
)
FUNCTIONS = (
    *(getattr(functional, name) for name in _FUNCTION_NAMES),
    *(torch.relu, torch.tanh, torch.sigmoid, torch.flatten),
)
METHODS = ("relu", "tanh", "sigmoid", "flatten", "view", "reshape", "contiguous")
_ATTRIBUTES = {*_FUNCTION_NAMES, *METHODS, "size", "shape", "nn", "functional"}
_GLOBALS = (torch, nn, functional, *FUNCTIONS)


def is_traceable(model: nn.Module) -> bool:
    if _has_hooks(nn.modules.module) or any(map(_is_special, model.parameters())):
        return False
    return all(_is_plain(layer) for layer in model.modules())


def _has_hooks(owner: Any) -> bool:
    registries = (value for name, value in vars(owner).items() if name.endswith("_hooks"))
    return any(isinstance(hooks, dict) and hooks for hooks in registries)


def _is_special(parameter: Any) -> bool:
    has_hooks = parameter._backward_hooks or parameter._post_accumulate_grad_hooks
    return bool(has_hooks) or type(parameter) is not nn.Parameter or parameter.is_complex()


def _is_plain(layer: nn.Module) -> bool:
    kind = type(layer)
    is_patched = any(callable(v) and hasattr(kind, name) for name, v in vars(layer).items())
    if is_patched or _has_hooks(layer) or kind.__call__ is not nn.Module.__call__:
        return False
    return kind in LAYERS or kind in _CONTAINERS or _names_only_what_is_listed(layer)


def _names_only_what_is_listed(layer: nn.Module) -> bool:
    forward = type(layer).forward
    if not isinstance(forward, FunctionType) or forward.__closure__:
        return False
    code = forward.__code__
    if code.co_argcount != 2 or any(isinstance(value, CodeType) for value in code.co_consts):
        return False
    for before, step in pairwise(dis.get_instructions(code)):
        if step.opname == "LOAD_GLOBAL":
            is_listed = _is_among(forward.__globals__.get(step.argval), _GLOBALS)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            owner = before.argval[-1] if isinstance(before.argval, tuple) else before.argval
            if before.opname.startswith("LOAD_FAST") and owner == code.co_varnames[0]:  # self
                is_listed = step.argval in layer._modules or _is_constant(vars(layer), step.argval)
            else:
                is_listed = step.argval in _ATTRIBUTES
        else:  # any other use of a name assigns to it, or imports it
            is_listed = step.opcode not in dis.hasname and step.opname != "STORE_SUBSCR"
        if not is_listed:
            return False
    return True


def _is_constant(attributes: dict[str, Any], name: str) -> bool:
    value = attributes.get(name)
    return isinstance(value, int | float) or _is_among(value, FUNCTIONS)


def _is_among(value: Any, choices: tuple[Any, ...]) -> bool:
    return any(value is choice for choice in choices)
