"""Find the tensors of a model that PyTorch does not know it has."""

import dataclasses
import html
import textwrap
from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from inbounds.diagnose.model.bounds import printable
from inbounds.diagnose.probe.walk import contents, members

MOVE, SAVE, TRAIN = ".to()", "state_dict()", "the optimizer"


@dataclasses.dataclass(frozen=True)
class Stray:
    """One tensor that something will miss.

    Attributes:
        paths: every attribute path that leads to it, shortest first.
        shape: its shape.
        dtype: its dtype.
        device: where it is now.
        requires_grad: whether it requires a gradient.
        missed_by: some of ``".to()"``, ``"state_dict()"`` and ``"the optimizer"``.
        remedy: what to change.
    """

    paths: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool
    missed_by: tuple[str, ...]
    remedy: str

    @property
    def path(self) -> str:
        return self.paths[0]

    @property
    def description(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{self.shape} {dtype} on {self.device}" + ", requires grad" * self.requires_grad

    def __str__(self) -> str:
        first, *others = map(printable, self.paths)
        also = f" (also {', '.join(others)})" if others else ""
        lines = (self.description, f"missed by {', '.join(self.missed_by)}", self.remedy)
        wrapped = [textwrap.fill(s, 88, initial_indent="  ", subsequent_indent="  ") for s in lines]
        return "\n".join([first + also, *wrapped])


class Strays(tuple[Stray, ...]):
    """A tuple of :class:`Stray` that prints as a report, and shows as a table in a notebook."""

    def __repr__(self) -> str:
        if not self:
            return "No stray tensors."
        title = f"{len(self)} stray tensor{'s' * (len(self) > 1)}:"
        return "\n\n".join([title, *map(str, self)])

    def _repr_html_(self) -> str:
        if not self:
            return f"<p>{self!r}</p>"
        rows = ["".join(f"<th>{name}</th>" for name in ("Tensor", "What", "Missed by", "Remedy"))]
        for stray in self:
            names = "<br>".join(f"<code>{html.escape(printable(p))}</code>" for p in stray.paths)
            texts = map(html.escape, (stray.description, ", ".join(stray.missed_by), stray.remedy))
            rows.append("".join(f'<td style="text-align:left">{c}</td>' for c in (names, *texts)))
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def stray_tensors(
    model: nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    *,
    non_persistent: bool = False,
) -> Strays:
    """List the tensors in a model that ``.to()``, ``state_dict()`` or the optimizer will miss.

    It looks through plain attributes, lists, tuples, sets, dicts, dataclasses and namespaces, and
    into modules held in any of them. It runs no model code, changes nothing and needs no GPU.

    Args:
        model: the module to inspect.
        optimizer: if given, trainable parameters that it does not hold are listed too. Otherwise
            the optimizer is taken to be built from ``model.parameters()``.
        non_persistent: also list buffers that were registered with ``persistent=False``, which
            ``state_dict()`` leaves out on purpose.

    Returns:
        One :class:`Stray` for each tensor, however many names it has. It is empty, and so false,
        if there is none.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"`model` is of type {type(model).__name__}. Pass a torch.nn.Module.")
    places: dict[int, list[_Place]] = {}
    for place in _places(model):
        places.setdefault(id(place.tensor), []).append(place)
    trained = list(model.parameters())
    if optimizer is not None:
        trained = [tensor for group in optimizer.param_groups for tensor in group["params"]]
    known = {id(tensor) for tensor in trained}

    strays = []
    for identity, found in places.items():
        tensor, kinds = found[0].tensor, {place.kind for place in found}
        # .to() changes a parameter in place, so its aliases follow. A buffer it replaces.
        misses = {
            MOVE: "parameter" not in kinds and bool(kinds - {"buffer", "unsaved buffer"}),
            SAVE: not kinds & {"parameter", "buffer"}
            and (non_persistent or "unsaved buffer" not in kinds),
            TRAIN: tensor.requires_grad
            and (tensor.is_leaf or "buffer" in kinds)
            and identity not in known,
        }
        if missed_by := tuple(name for name, missed in misses.items() if missed):
            shape = () if nn.parameter.is_lazy(tensor) else tuple(tensor.shape)
            stray = Stray(
                paths=tuple(place.path for place in found),
                shape=shape,
                dtype=tensor.dtype,
                device=tensor.device,
                requires_grad=tensor.requires_grad,
                missed_by=missed_by,
                remedy=_remedy(tensor, kinds, missed_by),
            )
            strays.append(stray)
    return Strays(strays)


@dataclasses.dataclass(frozen=True)
class _Place:
    tensor: Tensor
    path: str
    kind: str  # parameter, buffer, unsaved buffer, attribute, container or hidden module


def _places(model: nn.Module) -> Iterator[_Place]:
    """Breadth first and without recursion, entering each object once."""
    registered = {id(module) for module in model.modules()}
    queue: deque[tuple[object, str, str]] = deque([(model, "", "attribute")])
    entered: dict[int, object] = {}
    while queue:
        value, path, kind = queue.popleft()
        if isinstance(value, Tensor):
            yield _Place(value, path.removeprefix("."), kind)
        elif id(value) not in entered:
            entered[id(value)] = value
            if isinstance(value, nn.Module):
                hidden = id(value) not in registered
                for name, child, role in members(value):
                    queue.append((child, f"{path}.{name}", "hidden module" if hidden else role))
            else:
                queue.extend((child, path + step, "container") for step, child in contents(value))


def _remedy(tensor: Tensor, kinds: set[str], missed_by: tuple[str, ...]) -> str:
    if "parameter" in kinds:
        return "Pass it to the optimizer, or freeze it with requires_grad_(False)."
    if "hidden module" in kinds:
        return "Its module is not registered. Hold modules in nn.ModuleList or nn.ModuleDict."
    if kinds & {"buffer", "unsaved buffer"}:
        if MOVE in missed_by:
            return (
                ".to() replaces a buffer and leaves its aliases behind. Use the buffer's own name."
            )
        if TRAIN in missed_by:
            return "Buffers are not trained. Make it an nn.Parameter, or detach() it."
        return "Register it with persistent=True if checkpoints should hold it."
    if not tensor.is_leaf:
        return (
            "It was computed from other tensors. Compute it in forward(), or, if it is meant to "
            "be learned, wrap the final value in nn.Parameter."
        )
    if not tensor.requires_grad:
        return "Register it with register_buffer()."
    if "attribute" in kinds:
        return "Wrap it in nn.Parameter to learn it, or detach it and use register_buffer()."
    return "Hold it in nn.ParameterList or nn.ParameterDict."
