"""Set a process up for its run's plan, once the script has imported torch."""

import functools
import importlib.util
import pkgutil
import sys
import threading
from collections.abc import Sequence

from torch.optim.optimizer import register_optimizer_step_post_hook

from inbounds._compat import backward_graph
from inbounds.diagnose.model.events import BlindSpot, Described, Limit
from inbounds.diagnose.model.plan import Follow, Plan, Window
from inbounds.diagnose.probe import (
    caught,
    compilation,
    environment,
    hooks,
    places,
    samples,
    threads,
    weights,
)
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.lifetime import Lifetime, Role
from inbounds.diagnose.probe.monitor import Monitor
from inbounds.diagnose.probe.seeds import Seeds
from inbounds.diagnose.probe.ticks import NEVER, Ticks


def start(plan: Plan, lifetime: Lifetime, seeds: Seeds) -> None:
    context = Context(plan, lifetime, seeds)
    context.emit(Described(environment.describe()))
    observers = [
        pkgutil.resolve_name(request.observer)(request, context) for request in plan.requests
    ]
    monitor = Monitor(context, observers)
    lifetime.on_end = monitor.on_end
    caught.watch(monitor.on_logged)
    register_optimizer_step_post_hook(monitor.on_step)
    places.own_folders.extend([*plan.own_code, *_main_package()])

    if plan.follow:
        _follow(context, monitor, plan.follow)
    else:
        _watch(context, monitor)
    lifetime.on_role()


def _follow(context: Context, monitor: Monitor, follow: Follow) -> None:
    ticks = Ticks(context.journal)
    ticks.on_alarm = functools.partial(monitor.stop, Limit.WINDOW)
    compilation.watch(follow.compiled, context.emit, ticks.leave_modules_alone)
    if follow.checks_weights:
        weights.watch(context)

    def on_role() -> None:
        monitor.restart()
        ticks.restart(counting=context.lifetime.role == Role.WORKER)
        ticks.alarm = _after(_window(context))

    context.lifetime.on_role = on_role


def _watch(context: Context, monitor: Monitor) -> None:
    """From the start, or from the first tick of the process's window."""
    watch_operators = functools.partial(
        hooks.watch_operators, monitor.on_call, monitor.on_missing_hook
    )
    watch_this_thread = functools.cache(watch_operators)  # a fork has its parent's hook
    ticks = Ticks(context.journal) if context.plan.windows else None

    places.follow(lambda: (context.steps, context.call_id))
    samples.install()
    hooks.install(monitor.on_call, monitor.on_pointer, monitor.on_missing_hook)
    threads.watch(monitor.thread, watch_operators, monitor.on_error)
    compilation.watch((), context.emit, ticks.leave_modules_alone if ticks else lambda: None)
    if threading.current_thread() is not threading.main_thread():
        monitor.on_blind_spot(BlindSpot.THREADS)

    def begin() -> None:
        if backward_graph.current_node() is not None:  # the hook would end with the backward pass
            return
        if _window(context).first:
            monitor.on_window_opening()
        watch_this_thread()
        context.watching = True
        if ticks:
            ticks.alarm = _after(_window(context))
            ticks.on_alarm = functools.partial(monitor.stop, Limit.WINDOW)

    def on_role() -> None:
        monitor.restart()
        is_worker, first = context.lifetime.role == Role.WORKER, _window(context).first
        if ticks:
            ticks.restart(counting=is_worker)
            ticks.alarm, ticks.on_alarm = first, begin
        if is_worker and first == 0:
            begin()

    context.lifetime.on_role = on_role


def _window(context: Context) -> Window:
    return (context.plan.windows or {}).get(context.strand, Window(0, None))


def _after(window: Window) -> int:
    return NEVER if window.last is None else window.last + 1


def _main_package() -> Sequence[str]:
    """The package that `python -m` runs is the user's, wherever it is installed."""
    words = sys.orig_argv
    name = words[words.index("-m") + 1].partition(".")[0] if "-m" in words[1:3] else ""
    if not name.isidentifier() or name in ("torch", "pytest", *sys.stdlib_module_names):
        return []
    spec = importlib.util.find_spec(name)
    return (spec.submodule_search_locations or [spec.origin or "?"]) if spec else []
