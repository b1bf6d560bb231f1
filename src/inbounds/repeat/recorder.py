"""Takes digests of what the hooks see, and gathers them into steps."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from inbounds._base.workers import Identity
from inbounds._compat.autograd import unwrapped
from inbounds._compat.backward_graph import targets_of
from inbounds._compat.compiler import never_compiled
from inbounds._compat.dispatch import has_a_tracers_mode, is_tracers_tensor, unobserved
from inbounds._compat.module_state import SHOWS_KEYWORDS
from inbounds.repeat.digests import digest_and_marks
from inbounds.repeat.generators import Generators
from inbounds.repeat.journal import Journal
from inbounds.repeat.names import Models, results_in, tensors_in
from inbounds.repeat.trace import Group, Kind

MOST_CLUES = 64  # groups of inputs and outputs in a step, however many calls it has
UNSEEN_GRAPH = (
    "A CUDA graph was captured. What its replays do is seen only in later steps' weights."
)
UNREAD_OUTPUT = "Nothing could be read from the output of {}, so its calls were not compared."
UNSEEN_KEYWORDS = "This torch does not show what {} is given by keyword, so that data was not seen."
UNSEEN_WEIGHTS = "{} is compiled. What it returned was compared, but not the weights that it uses."


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.modules = 0  # how deep it is in each
        self.optimizers = 0
        self.groups: list[Group] = []  # since its last step
        self.generators: dict[tuple[Kind, str], int] = {}  # that were used meanwhile
        self.models: list[nn.Module] = []  # that were trained meanwhile


class Recorder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.reset()

    def reset(self) -> None:
        """Also for a forked child, which has a trace of its own."""
        self.identity: Identity = ()
        self.thread, self.models, self.generators = _PerThread(), Models(), Generators()
        self.has_optimizer = self.in_backward = False
        self.models_noted: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self.notes: set[str] = set()
        vars(self).pop("journal", None)

    @functools.cached_property
    def journal(self) -> Journal:
        return Journal(self.folder, self.identity)

    def can_look(self) -> bool:
        if torch.utils.data.get_worker_info() is not None:
            return False
        if torch.jit.is_tracing() or has_a_tracers_mode():
            return False
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            self._note(UNSEEN_GRAPH)
            return False
        return True

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.add(text)
            self.journal.write("note", text)

    @never_compiled
    def model_starts(self, model: nn.Module) -> None:
        if not self.in_backward and _has_state(model) and self.can_look():
            self._note_generators(Kind.GENERATOR)

    @never_compiled
    def model_returned(self, model: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        is_loss = type(model).__module__ == "torch.nn.modules.loss"
        if self.in_backward or not (is_loss or _has_state(model)) or not self.can_look():
            return
        is_new, name = model not in self.models, self.models.name(model)
        is_evaluation = self.has_optimizer and not torch.is_grad_enabled()
        self._note_generators(Kind.GENERATOR if is_evaluation else Kind.DRAW)
        if self.has_optimizer:
            self._note_weights_once(model)
            if not is_evaluation and model not in self.thread.models:
                self.thread.models.append(model)
            if is_evaluation or len(self.thread.groups) >= MOST_CLUES:
                return

        given, results = _inputs(name, args, kwargs), results_in(output, f"{name}'s output")
        if is_new and not given and not SHOWS_KEYWORDS:
            self._note(UNSEEN_KEYWORDS.format(name))
        if not results and not self.has_optimizer:
            self._note(UNREAD_OUTPUT.format(name))
            return
        groups = [
            *_groups(
                Kind.START,
                self.models.parameters(model) if is_new and not self.has_optimizer else {},
            ),
            *_call_groups(given, results),
        ]
        self._keep(groups)

    @never_compiled
    def function_starts(self, name: str, args: Any, kwargs: Any) -> None:
        """In training, its inputs are taken now, because it may hold the whole step."""
        if not self._is_outermost():
            return
        self._note_generators(Kind.GENERATOR)
        if self.has_optimizer and torch.is_grad_enabled() and len(self.thread.groups) < MOST_CLUES:
            self._keep(_call_groups(_inputs(name, args, kwargs), {}))

    @never_compiled
    def function_returned(self, name: str, args: Any, kwargs: Any, output: Any) -> None:
        """A compiled function hides the models that it calls, so it stands in for them."""
        if self.has_optimizer or not self._is_outermost():
            return
        if results := results_in(output, f"{name}'s output"):
            self._note(UNSEEN_WEIGHTS.format(name))
            self._keep(_call_groups(_inputs(name, args, kwargs), results))
        else:
            self._note(UNREAD_OUTPUT.format(name))

    def _is_outermost(self) -> bool:
        is_inside = self.in_backward or self.thread.modules or self.thread.optimizers
        return not is_inside and self.can_look()

    def _note_weights_once(self, model: nn.Module) -> None:
        """No optimizer holds a teacher's weights or a frozen layer's, yet they may be unseeded."""
        if model not in self.models_noted and len(self.thread.groups) < MOST_CLUES:
            self.models_noted.add(model)
            self.thread.groups += _groups(Kind.MODEL, self.models.parameters(model))

    @never_compiled
    def backward_starts(self, tensors: Any) -> list[Group]:
        """Returns what must wait for the gradients. An optimizer may step during the pass."""
        groups = []
        for _, loss in tensors_in(tensors, ""):
            if loss.numel() == 1 and self.can_look():
                targets = dict(tensors_in(targets_of(loss), "the loss's target"))
                (group,) = _groups(Kind.LOSS, {"the loss": loss})
                groups += [*_groups(Kind.INPUT, targets), group._replace(value=repr(loss.item()))]
        if not self.has_optimizer:
            return groups
        self._keep(groups)
        return []

    @never_compiled
    def backward_ends(self, losses: list[Group]) -> None:
        """With no optimizer, no step will come to take the gradients."""
        if self.has_optimizer or not self.can_look():
            return
        if groups := losses + _groups(Kind.GRADIENT, self.models.gradients()):
            self._keep(groups)

    def _keep(self, groups: list[Group]) -> None:
        if self.has_optimizer:
            self.thread.groups += groups
        elif threading.current_thread() is threading.main_thread():  # others come in any order
            self.journal.write_groups("call", groups + self._generator_groups())

    @never_compiled
    def step_starts(self, optimizer: Optimizer) -> None:
        self.thread.optimizers += 1  # one optimizer may call another
        if self.thread.optimizers == 1 and self.can_look():
            self.thread.groups[:0] = _groups(Kind.START, self._weights(optimizer))

    @never_compiled
    def step_ends(self, optimizer: Optimizer) -> None:
        """The gradients are taken now, because a closure computes them inside the step."""
        self.thread.optimizers -= 1
        if self.thread.optimizers or not self.can_look():
            return
        weights = self._weights(optimizer)
        gradients = {name: w.grad for name, w in weights.items() if w.grad is not None}
        buffers = {
            k: t for model in self.thread.models for k, t in self.models.buffers(model).items()
        }
        # A closure's first call is also where the model was first seen, and so got its names.
        groups = [
            group._replace(names=tuple(weights)) if group.kind is Kind.START else group
            for group in self.thread.groups
        ]
        groups += self._generator_groups() + _groups(Kind.GRADIENT, gradients)
        groups += _groups(Kind.WEIGHT, weights) + _groups(Kind.BUFFER, buffers)
        self.journal.write_groups("step", groups)
        self.thread.groups, self.thread.models = [], []

    def _weights(self, optimizer: Optimizer) -> dict[str, Tensor]:
        names = self.models.names_by_id()
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        unnamed = f"{type(optimizer).__name__}'s parameter"
        return {names.get(id(w), f"{unnamed} {number}"): w for number, w in enumerate(weights)}

    def _note_generators(self, kind: Kind) -> None:
        self.thread.generators |= {(kind, name): s for name, s in self.generators.used().items()}

    def _generator_groups(self) -> list[Group]:
        self._note_generators(Kind.DRAW)
        used, self.thread.generators = self.thread.generators, {}
        return [Group(kind, (name,), f"{state:x}", "") for (kind, name), state in used.items()]

    @contextlib.contextmanager
    def in_worker(self, identity: Identity) -> Iterator[None]:
        self.identity = identity
        yield


def _has_state(model: nn.Module) -> bool:
    """Which a data set's transforms, though they are modules, mostly do not."""
    return any(True for _ in model.parameters()) or any(True for _ in model.buffers())


def _inputs(name: str, args: Any, kwargs: Any) -> dict[str, Tensor]:
    return dict(tensors_in(args, f"{name}'s input")) | dict(tensors_in(kwargs, f"{name}'s input"))


def _call_groups(given: Mapping[str, Tensor], results: Mapping[str, Tensor]) -> list[Group]:
    data = {name: tensor for name, tensor in given.items() if tensor.grad_fn is None}
    return _groups(Kind.INPUT, data) + _groups(Kind.OUTPUT, results)


@unobserved()
def _groups(kind: Kind, tensors: Mapping[str, Tensor]) -> list[Group]:
    """One, or none if there is nothing to look at. Inside torch.func, tensors have no memory."""
    found = {
        name: unwrapped(tensor)
        for name, tensor in tensors.items()
        if not nn.parameter.is_lazy(tensor) and not is_tracers_tensor(tensor)
    }
    return [Group(kind, tuple(found), *digest_and_marks([*found.values()]))] if found else []
