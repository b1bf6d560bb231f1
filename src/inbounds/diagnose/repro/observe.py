"""Save the finding's call, spell it in Python, and then let it fail as it does."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from inbounds._compat import backend_flags, triton_launches
from inbounds.diagnose.model.findings import TRITON_KERNEL
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.probe.replay import CallReplay
from inbounds.diagnose.repro import providers, saving, spelling
from inbounds.diagnose.repro.kernels import KernelSource
from inbounds.diagnose.repro.messages import CallFailed, CallSpelled, CannotSpell, SaveCall
from inbounds.diagnose.repro.spelling import Unspellable


class SavingReplay(CallReplay[SaveCall]):
    _spelled: CallSpelled | None = None

    def experiment(self, call: Call) -> None:
        try:
            saved = saving.save(call, self.arguments)
            self.context.emit(saved.event)
            if call.kind == TRITON_KERNEL:
                triton_launches.before_each(functools.partial(self._spell_launch, saved.variables))
            else:
                self._spell_call(call, saved.variables)
            call.invoke()
        except Unspellable as error:
            self.context.emit(CannotSpell(str(error)))
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            self.context.emit(CallFailed(gpu.fault() or f"{type(error).__name__}: {first_line}"))
        else:
            if fault := gpu.fault():
                self.context.emit(CallFailed(fault))

    def _spell_call(self, call: Call, variables: Mapping[int, str]) -> None:
        provider = providers.of(call)
        expression = provider.function + spelling.arguments(call.args, call.kwargs, variables)
        definitions = (*_settings(), *provider.definitions)
        self.context.emit(CallSpelled(provider.imports, definitions, expression, provider.files))

    def _spell_launch(
        self,
        variables: Mapping[int, str],
        kernel: Callable[..., Any],
        grid: tuple[int, ...],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        source = KernelSource(kernel)
        launch = f"{kernel.__name__}[{spelling.literal(grid, {})}]"
        expression = launch + spelling.arguments(args, kwargs, variables)
        spelled = CallSpelled(tuple(source.imports), tuple(source.definitions), expression, ())
        if spelled != self._spelled:  # an autotuner repeats each launch many times
            self._spelled = spelled
            self.context.emit(spelled)


def _settings() -> Iterator[str]:
    """The global flags that choose a kernel, where they are not as PyTorch starts."""
    if torch.are_deterministic_algorithms_enabled():
        warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        yield f"torch.use_deterministic_algorithms(True, warn_only={warn_only})"
    for flag, default in (("enabled", True), ("benchmark", False), ("deterministic", False)):
        if bool(getattr(torch.backends.cudnn, flag)) != default:
            yield f"torch.backends.cudnn.{flag} = {not default}"
    if line := backend_flags.line_that_allows_tf32():
        yield line
    if torch.get_default_dtype() != torch.float32:
        yield f"torch.set_default_dtype({torch.get_default_dtype()})"
