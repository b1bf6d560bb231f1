"""Where a watched run begins, before the first line of the script."""

import importlib.util
import os
import pkgutil
from collections.abc import Sequence
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook

from inbounds._base.child import OnEnd
from inbounds.diagnose.model.journal import Journal, read_plan
from inbounds.diagnose.probe import blind_spots, hooks, places, samples
from inbounds.diagnose.probe.context import Context
from inbounds.diagnose.probe.monitor import Monitor


def start(folder: str) -> OnEnd:
    """Carry out the plan that the parent has left in this folder."""
    plan = read_plan(Path(folder))
    context = Context(plan, Journal(Path(folder)))
    observers = [
        pkgutil.resolve_name(request.observer)(request, context) for request in plan.requests
    ]
    monitor = Monitor(context, observers)

    places.own_folders.extend(_users_code(plan.command))
    places.follow(lambda: (context.steps, context.call_id))
    samples.install()
    hooks.install(monitor.on_call, monitor.on_pointer, monitor.on_missing_hook)
    blind_spots.install(monitor.on_blind_spot)
    register_optimizer_step_post_hook(monitor.on_step)
    os.register_at_fork(after_in_child=monitor.on_fork)
    return monitor.on_end


def _users_code(command: Sequence[str]) -> Sequence[str]:
    """The script, or the module's whole package, wherever it is installed."""
    if command[0] != "-m":
        return command[:1]
    spec = importlib.util.find_spec(command[1].partition(".")[0])
    if spec is None:
        return []
    return spec.submodule_search_locations or [spec.origin or "?"]
