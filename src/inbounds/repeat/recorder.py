"""The hooks that see a script's models, backward passes and optimizer steps."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_hooks
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from inbounds._base.systems import at_fork
from inbounds._base.workers import Identity, around_each_worker
from inbounds._compat.autograd import unwrapped
from inbounds._compat.backward_graph import targets_of
from inbounds._compat.compiler import never_compiled
from inbounds._compat.module_state import SHOWS_KEYWORDS, after_every_forward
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
        self.has_optimizer = self.in_backward = self.saw_capture = False
        vars(self).pop("journal", None)

    @functools.cached_property
    def journal(self) -> Journal:
        return Journal(self.folder, self.identity)

    def can_look(self) -> bool:
        if torch.utils.data.get_worker_info() is not None:
            return False
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            if not self.saw_capture:
                self.journal.write("note", UNSEEN_GRAPH)
            self.saw_capture = True
            return False
        return True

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
            if not is_evaluation and model not in self.thread.models:
                self.thread.models.append(model)
            if is_evaluation or len(self.thread.groups) >= MOST_CLUES:
                return

        given = dict(tensors_in(args, f"{name}'s input")) | dict(
            tensors_in(kwargs, f"{name}'s input")
        )
        results = results_in(output, f"{name}'s output")
        if is_new and not given and not SHOWS_KEYWORDS:
            self.journal.write("note", UNSEEN_KEYWORDS.format(name))
        if not results and not self.has_optimizer:
            if is_new:
                self.journal.write("note", UNREAD_OUTPUT.format(name))
            return
        groups = [
            *_groups(
                Kind.START,
                self.models.parameters(model) if is_new and not self.has_optimizer else {},
            ),
            *_groups(Kind.INPUT, {key: t for key, t in given.items() if t.grad_fn is None}),
            *_groups(Kind.OUTPUT, results),
        ]
        self._keep(groups)

    @never_compiled
    def backward_starts(self, tensors: Any) -> None:
        for _, loss in tensors_in(tensors, ""):
            if loss.numel() == 1 and self.can_look():
                targets = dict(tensors_in(targets_of(loss), "the loss's target"))
                (group,) = _groups(Kind.LOSS, {"the loss": loss})
                self._keep([*_groups(Kind.INPUT, targets), group._replace(value=repr(loss.item()))])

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


def _groups(kind: Kind, tensors: Mapping[str, Tensor]) -> list[Group]:
    """One, or none if there is nothing to look at. Inside torch.func, tensors have no memory."""
    found = {
        name: unwrapped(tensor)
        for name, tensor in tensors.items()
        if not nn.parameter.is_lazy(tensor)
    }
    return [Group(kind, tuple(found), *digest_and_marks([*found.values()]))] if found else []


def start(folder: str) -> None:
    recorder = Recorder(Path(folder))
    at_fork(after_in_child=recorder.reset)
    around_each_worker(recorder.in_worker)
    _watch_modules(recorder)
    _watch_backward_passes(recorder)
    _watch_optimizers(recorder)


def _watch_modules(recorder: Recorder) -> None:
    """The compiler traces these hooks with the model, and must find nothing in them."""

    def before(module: nn.Module, args: Any) -> None:
        if not torch.compiler.is_compiling():
            recorder.thread.modules += 1
            if recorder.thread.modules == 1:
                recorder.model_starts(module)

    def after(module: nn.Module, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        if torch.compiler.is_compiling():
            return
        recorder.thread.modules = max(recorder.thread.modules - 1, 0)
        if recorder.thread.modules == 0 and output is not None:  # or it raised
            recorder.model_returned(module, args, kwargs, output)

    warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global hooks")
    module_hooks.register_module_forward_pre_hook(before)
    after_every_forward(after)


def _watch_backward_passes(recorder: Recorder) -> None:
    backward = torch.autograd.backward

    @functools.wraps(backward)
    def watched(tensors: Any, *args: Any, **kwargs: Any) -> None:
        if torch.compiler.is_compiling() or recorder.in_backward:
            return backward(tensors, *args, **kwargs)
        recorder.backward_starts(tensors)
        recorder.in_backward = True
        try:
            return backward(tensors, *args, **kwargs)
        finally:
            recorder.in_backward = False

    torch.autograd.backward = watched


def _watch_optimizers(recorder: Recorder) -> None:
    initialise = Optimizer.__init__

    @functools.wraps(initialise)
    def noting(*args: Any, **kwargs: Any) -> None:
        recorder.has_optimizer = True
        initialise(*args, **kwargs)

    def hook(method: Callable[[Optimizer], None]) -> Callable[..., None]:
        def call(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            (torch.compiler.disable(method) if torch.compiler.is_compiling() else method)(optimizer)

        return call

    Optimizer.__init__ = noting  # type: ignore[method-assign]
    register_optimizer_step_pre_hook(hook(recorder.step_starts))
    register_optimizer_step_post_hook(hook(recorder.step_ends))
