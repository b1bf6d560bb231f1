"""Tie the calls of a backward pass to the forward calls that recorded them.

Without these names no node is known. A call of the backward pass is then placed at the line that
called `backward()`, and a gradient is described as a result of that call.
"""

import itertools
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch

from inbounds._compat.probe import private

_engine = private("torch.autograd.graph:_engine_run_backward")
_current_node = private("torch._C:_current_autograd_node")
_next_number = private("torch._C:_autograd._get_sequence_nr")
_HAS_NUMBERS = bool(_next_number and private("torch._C:_functions.AddBackward0._sequence_nr"))
_HAS_SHAPES = private("torch.autograd.graph:Node._input_metadata") is not None

# The node whose backward function is running in this thread, or None.
current_node: Callable[[], Any] = _current_node or (lambda: None)

# The frame at which a backward pass begins, if the forward call's lines can replace those above it.
ENGINE_CODE: CodeType | None = (
    getattr(_engine, "__code__", None) if _current_node and _HAS_NUMBERS else None
)


def node_number(node: Any) -> int | None:
    """Nodes are numbered in the order in which the forward pass made them."""
    return node._sequence_nr() if _HAS_NUMBERS else None


def newest_node_number() -> int | None:
    return _next_number() - 1 if _HAS_NUMBERS else None


def gradient_shape(node: Any, slot: int) -> tuple[int, ...] | None:
    """The shape of a gradient that this node expects."""
    return tuple(node._input_metadata[slot].shape) if _HAS_SHAPES else None


def targets_of(loss: torch.Tensor, most_nodes: int = 32) -> list[torch.Tensor]:
    """The labels, and other constants, that the last few calls before `loss` were given."""
    nodes = [loss.grad_fn]
    for node in nodes:
        if node is not None and len(nodes) < most_nodes:
            nodes += [following for following, _ in node.next_functions if following not in nodes]

    targets = []
    for node, name in itertools.product(nodes, ("target", "other")):
        # With a hook, as under checkpointing, to look would run the script's own code.
        # An older release does not say whether there is one, so there only a loss is looked at.
        saved = getattr(node, f"_raw_saved_{name}", None)
        if saved is not None and not getattr(saved, "unpack_hook", name != "target"):
            targets.append(getattr(node, f"_saved_{name}"))
    return [t for t in targets if isinstance(t, torch.Tensor) and not t.requires_grad]
