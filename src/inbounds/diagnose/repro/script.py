"""The text of `repro.py`."""

import enum
import textwrap

from inbounds.diagnose.model.bounds import printable
from inbounds.diagnose.model.plan import Side
from inbounds.diagnose.repro.messages import TENSORS, CallSpelled, TensorsSaved

GUARD_SOURCE = "guard.c"
REPEATS = 500
NOT_FINITE = "the result holds a NaN or an infinity"
DIFFERS = "the same call on the same inputs gave other bits"


class Symptom(enum.Enum):
    FAILS = enum.auto()  # by an exception, a CUDA fault or a signal
    NAN = enum.auto()
    INFINITY = enum.auto()
    DRIFTS = enum.auto()


_GUARD_PAGES = """\
# Put unmapped memory {side} each CUDA tensor, so that an overrun faults every time.
with tempfile.TemporaryDirectory() as build:
    flags = ["-O1", "-shared", "-fPIC", "-pthread", "-o", f"{{build}}/guard.so", "-ldl"]
    subprocess.run([os.environ.get("CC", "cc"), folder / "{source}", *flags], check=True)
    names = f"{{build}}/guard.so", "allocate_guarded_{side}", "release_guarded"
    torch.cuda.change_current_allocator(torch.cuda.CUDAPluggableAllocator(*names))"""

_CHECKS = {
    Symptom.FAILS: "call()",
    Symptom.NAN: f'assert not any(each.isnan().any() for each in call()), "{NOT_FINITE}"',
    Symptom.INFINITY: f'assert all(each.isfinite().all() for each in call()), "{NOT_FINITE}"',
    Symptom.DRIFTS: f"""\
first = [each.clone() for each in call()]
for attempt in range({REPEATS}):
    for one, other in zip(first, call()):
        same = (one == other) | (one.isnan() & other.isnan())
        assert same.all(), "{DIFFERS}\"""",
}


def source(
    header: list[str],
    saved: TensorsSaved,
    spelled: CallSpelled,
    symptom: Symptom,
    guard: Side | None,
) -> str:
    """The `header` may hold the user's text, so it becomes comments that cannot end early."""
    is_blocking = saved.uses_gpu and symptom == Symptom.FAILS
    standard = ["import os"] * is_blocking + ["import subprocess", "import tempfile"] * bool(guard)
    imports = dict.fromkeys(["import torch", *spelled.imports])
    setup = ['os.environ["CUDA_LAUNCH_BLOCKING"] = "1"'] * is_blocking

    comments = [wrapped for line in header for wrapped in textwrap.wrap(printable(line), 96)]
    parts = [
        "\n".join(f"# {line}" for line in comments),
        "\n".join([*standard, "from pathlib import Path"]),
        "\n".join(imports),
        "\n".join([*setup, "folder = Path(__file__).resolve().parent"]),
        _GUARD_PAGES.format(side=guard, source=GUARD_SOURCE) if guard else "",
        *spelled.definitions,
        f"\ndef call():\n{textwrap.indent(_body(saved, spelled, symptom), '    ')}\n",
        _CHECKS[symptom],
        'print("It did not fail this time.")',
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _body(saved: TensorsSaved, spelled: CallSpelled, symptom: Symptom) -> str:
    lines = [f'saved = torch.load(folder / "{TENSORS}")', *saved.lines, "torch.manual_seed(0)", ""]
    if symptom == Symptom.FAILS:
        return "\n".join(
            [*lines, spelled.expression, *["torch.cuda.synchronize()"] * saved.uses_gpu]
        )

    outputs = f"[*results, {', '.join(saved.written)}]" if saved.written else "results"
    return "\n".join(
        [
            *lines,
            f"result = {spelled.expression}",
            "results = result if isinstance(result, (list, tuple)) else [result]",
            f"return [each for each in {outputs} if torch.is_tensor(each)]",
        ]
    )
