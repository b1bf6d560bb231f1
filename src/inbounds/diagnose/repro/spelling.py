"""Spell a call's arguments as Python source."""

import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

ARGUMENTS_ON_A_LINE = 60  # characters


class Unspellable(Exception):
    """The message completes "There is no repro, because ..."."""


def arguments(args: Sequence[Any], kwargs: Mapping[str, Any], variables: Mapping[int, str]) -> str:
    """With their parentheses."""
    words = [literal(value, variables) for value in args]
    words += [f"{name}={literal(value, variables)}" for name, value in kwargs.items()]
    if len(line := ", ".join(words)) <= ARGUMENTS_ON_A_LINE:
        return f"({line})"
    return "(\n" + "".join(f"    {word},\n" for word in words) + ")"


def literal(value: Any, variables: Mapping[int, str]) -> str:
    """`variables` has the name of each saved tensor, by its `id`."""
    if isinstance(value, Tensor):
        if id(value) not in variables:
            raise Unspellable("the call is given a sparse, nested or wrapped tensor")
        return variables[id(value)]

    if isinstance(value, list | tuple):
        items = ", ".join(literal(item, variables) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if value is None or type(value) in (bool, str):
        return ascii(value)
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value)) if math.isfinite(value) else f'float("{float(value)}")'
    if isinstance(value, complex):
        return f'complex("{value}")'

    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return str(value)
    if isinstance(value, torch.device):
        return f'torch.device("{value}")'
    if isinstance(value, torch.Generator):  # the script seeds the default one
        return "None"

    language = sys.modules.get("triton.language")
    if language and isinstance(value, language.constexpr):
        return f"triton.language.constexpr({literal(value.value, variables)})"
    if language and isinstance(value, language.dtype):
        return f"triton.language.dtype({value.name!a})"
    raise Unspellable(f"the call needs an object of type {type(value).__name__}")
