"""The finding for an index that a narrow dtype has changed: see `shadows.py`."""

from inbounds.diagnose.detectors.bad_index.messages import IndexChanged, IntegersWrapped
from inbounds.diagnose.detectors.overflow import explain as overflow
from inbounds.diagnose.model.findings import Finding
from inbounds.diagnose.render import chapters
from inbounds.diagnose.render.rows import place

# Each holds every whole number up to this one.
EXACT_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24}
LARGEST = {"int8": 2**7 - 1, "uint8": 2**8 - 1, "int16": 2**15 - 1, "int32": 2**31 - 1}


def finding(changed: IndexChanged, kind: str) -> Finding:
    """`kind` is for any dtype but int32."""
    if changed.lost_in in EXACT_TO:
        cause = (
            f"It was held in {changed.lost_in}, which skips whole numbers above "
            f"{EXACT_TO[changed.lost_in]:,}."
        )
        remedy = "Keep the index in a tensor of its own, in int64, and never convert it to floats."
        verb = "rounded at"
    else:
        kind = overflow.DETECTOR.name if changed.lost_in == "int32" else kind
        largest = LARGEST[changed.lost_in]
        cause = f"It was worked out in {changed.lost_in}, which wraps around above {largest:,}."
        remedy = "Keep it in int64: convert with `.long()` before the arithmetic, and not after."
        verb = "wraps at"

    element = f"Element {list(changed.position)}" if changed.position else "It"
    return Finding(
        kind=kind,
        tensor=changed.tensor,
        call=changed.call,
        what=(
            f"{cause} {element} is {changed.value:,}, and with the same calls in 64 bits it is "
            f"{changed.exact:,}. Of its {changed.total:,} elements, {changed.count:,} changed so."
        ),
        remedy=remedy,
        chapter=chapters.YOUR_OWN_BUG,
        index=changed.tensor,
        position=changed.position,
        value=str(changed.value),
        related=((verb, changed.lost_at),) if changed.lost_at else (),
    )


def note(wrapped: IntegersWrapped) -> str:
    return f"At {place(wrapped.site)}, int32 values wrap around. Unless that is a hash, use int64."
