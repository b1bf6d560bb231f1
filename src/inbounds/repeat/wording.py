"""What `inbounds repeat` prints."""

import textwrap
from collections.abc import Mapping

from inbounds.repeat.comparison import Comparison, Difference, leading
from inbounds.repeat.trace import Group, Kind, Trace

LOG_LINES, LONGEST_LINE = 25, 500
WIDTH = 100

_ADVICE = {
    "the initial weights": "Seed before the model is built, or pass --seed.",
    "a change between steps": (
        "The last step ended with equal weights, and something outside the optimizer then changed "
        "them."
    ),
    "the data": (
        "The same weights were given other inputs. Look at shuffling, augmentation, the order of "
        "files, and generators with no seed, such as `random.Random()`."
    ),
    "a seed": (
        "The same weights and inputs met other random numbers, as in dropout. Seed it, or pass "
        "--seed."
    ),
    "an operator": (
        "The weights, the inputs and the global generators were the same. So a kernel that "
        "inbounds does not cover drifts, or the model draws from a generator of its own. "
        "`inbounds diagnose` names the call."
    ),
    "the targets or the loss": (
        "No output of a model was seen to differ. So look at the labels, and at the code between "
        "the output and the loss."
    ),
    "the optimizer": (
        "The weights and gradients were the same. Look at its state, its learning rate and the "
        "schedule."
    ),
    "the code": "The two runs did different things in this step.",
}
_BEYOND_THE_SEED = (
    "--seed was given, so look for a call that undoes it, such as `torch.seed()`, or for a "
    "generator that it does not reach, such as `random.Random()`."
)
_ADVICE_WITH_A_SEED = {
    "the initial weights": _BEYOND_THE_SEED,
    "a seed": f"The same weights and inputs met other random numbers. {_BEYOND_THE_SEED}",
}
_ADVICE_AGAINST_A_RECORD = {
    "the initial weights": (
        "No step of the record began with these weights. Look at the seed, the model, or the "
        "checkpoint that the run resumed from."
    ),
    "an operator": (
        "The weights, the inputs and the global generators were the same. So the model's code, a "
        "library or the hardware computes otherwise, or a kernel drifts. Without --against, "
        "`inbounds repeat` shows whether one does."
    ),
}
_AFTER_RESUMING = {
    "the data": "A checkpoint must also hold the place in the data, and the generators' states.",
    "a seed": "A checkpoint must also hold the generators' states.",
    "the optimizer": "A checkpoint must also hold the optimizer's and the scheduler's states.",
}


def count(number: int, unit: str) -> str:
    return f"{number:,} {unit}{'s' * (number != 1)}"


def identical(comparison: Comparison) -> str:
    processes = leading(comparison.first)
    name, trace = next(iter(processes.items()))
    steps = min(comparison.agreed[name] for name in processes)
    text = f"identical for {count(steps, trace.unit)}"
    if offset := comparison.offsets[name]:
        text += f", from step {offset + 1:,} of the record"
    if len(processes) > 1:
        text += f", in each of {len(processes)} processes"
    if trace.unit == "call":
        text += (
            "\nNo optimizer made a step, so the model's outputs, and any gradients, were compared."
        )
    return text


def _tensors(pair: tuple[Group | None, Group | None]) -> str:
    first, second = pair
    group = first or second
    assert group is not None
    if first is None or second is None:
        return f"only one run has this {group.kind}: {group.names[0]}"
    if group.kind is Kind.LOSS:
        return f"the loss, {first.value} and then {second.value}"
    if len(first.names) != len(second.names):
        return (
            f"the number of {group.kind} tensors, {len(first.names)} and then {len(second.names)}"
        )

    names = second.differing_names(first)
    if not names:
        return f"one of {group.names[0]} to {group.names[-1]}"
    # Gradients are computed from the last layer to the first.
    name = f"the gradient of {names[-1]}" if group.kind is Kind.GRADIENT else names[0]
    name += {Kind.START: ", before the step", Kind.WEIGHT: ", after the step"}.get(group.kind, "")
    return name + f" ({len(names)} of {len(group.names)} differ)" * (len(group.names) > 1)


def differs(difference: Difference, comparison: Comparison, is_seeded: bool = False) -> str:
    where = f", in {difference.process}" if len(comparison.first) > 1 else ""
    cause, offset = difference.cause, comparison.offsets.get(difference.process, 0)
    if comparison.may_resume:
        advice = _ADVICE | _ADVICE_AGAINST_A_RECORD
    else:
        advice = _ADVICE | (_ADVICE_WITH_A_SEED if is_seeded else {})
    rows = {"First tensor": _tensors(difference.earliest)}
    if difference.judged != difference.earliest:
        rows["And so"] = _tensors(difference.judged)
    rows["Cause"] = f"{cause}. {advice[cause]}"
    if difference.generators and cause in ("the initial weights", "the data", "a seed"):
        rows["Seed"] = f"{' and '.join(difference.generators)} held another state."
    if offset:
        rows["Resumed"] = f"after step {offset:,}. {_AFTER_RESUMING.get(cause, '')}".strip()
    title = f"different at {difference.unit} {difference.number:,}{where}"
    return "\n".join([title, *map(_row, rows, rows.values())])


def _row(label: str, text: str) -> str:
    heading = f"  {label:<15}"
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=heading,
        subsequent_indent=" " * len(heading),
        break_long_words=False,
        break_on_hyphens=False,
    )


def changed_environment(record: Mapping[str, Trace], run: Mapping[str, Trace]) -> list[str]:
    then, now = (next(iter(traces.values())).environment for traces in (record, run))
    changes = [
        f"{name} was {then.get(name, 'absent')}, and is {now.get(name, 'absent')}"
        for name in then | now
        if then.get(name) != now.get(name)
    ]
    return [f"The record was made elsewhere: {'; '.join(changes)}."] if changes else []


def failed(label: str, returncode: int, log: str) -> str:
    how = f"was killed by signal {-returncode}" if returncode < 0 else f"exited with {returncode}"
    lines = [f"  {line[:LONGEST_LINE]}" for line in log.splitlines()[-LOG_LINES:]]
    return "\n".join([f"could not be compared: {label} {how}", *lines])
