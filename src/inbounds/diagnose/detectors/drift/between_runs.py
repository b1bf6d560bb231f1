"""Judge two runs that differ though every call repeats. They are never called clear."""

from inbounds.diagnose.detectors.drift.comparison import (
    SEEDS,
    Comparison,
    Inquiry,
    Parting,
    late_seed,
)
from inbounds.diagnose.detectors.drift.messages import (
    DrewUnseeded,
    DriftExcused,
    RepeatsEnded,
    Source,
    SourceKind,
    SourceMet,
)
from inbounds.diagnose.driver.detector import Found, Unchecked
from inbounds.diagnose.driver.runs import Run
from inbounds.diagnose.model.findings import Finding, Site
from inbounds.diagnose.render import chapters
from inbounds.diagnose.render.rows import call_place, place

KIND = "drift"
SUSPECTS_SHOWN = 3
MAIN_SEEDS = ("torch.manual_seed", "torch.seed")

CAUSES = {
    SourceKind.FRESH_SEED: "`{name}`{at} takes its seed from the operating system",
    SourceKind.GIVEN_SEED: "`{name}`{at} is given another seed in each run",
    SourceKind.SET_ORDER: "a set of strings{at} comes in another order in each process",
    SourceKind.HASH_SEED: "the hash of a string{at} is another in each process",
    SourceKind.NO_SEED: "`{name}` is drawn from{at}, and never seeded",
    SourceKind.LATE_SEED: "{name}{at} draws random numbers before the script sets its seed",
}
FIXED_HASHES = "Or set PYTHONHASHSEED before Python starts: in the script it is too late."
REMEDIES = {
    SourceKind.FRESH_SEED: (
        "Give it a seed of its own, since no global seed reaches it. In a `DataLoader`'s worker, "
        "draw one from PyTorch: `int(torch.randint(2**31, ()))`."
    ),
    SourceKind.GIVEN_SEED: (
        "Derive it from the script's seed, and not from the clock, a process number, `hash()` or "
        "the operating system."
    ),
    SourceKind.NO_SEED: "Seed it beside PyTorch's, since `torch.manual_seed` does not reach it.",
    SourceKind.LATE_SEED: "Call `torch.manual_seed` first, before any model or tensor is made.",
    SourceKind.SET_ORDER: f"Iterate over `sorted(...)` of it. {FIXED_HASHES}",
    SourceKind.HASH_SEED: (
        f"Use `zlib.crc32` or `hashlib` for `hash()`, and sort sets before use. {FIXED_HASHES}"
    ),
}
SELDOM = "If it only drifts seldom, `torch.use_deterministic_algorithms(True)` may cure it."
UNTRACED = (
    "Look for what else reaches this call: the clock, `os.urandom`, a library's own "
    "generator without a seed, or the order in which threads and workers finish."
)


def judge(comparison: Comparison, parting: Parting, first: Run) -> Found | Unchecked | None:
    """None if the runs agree after all. A finding is for a script that sets out to repeat."""
    differ = _difference(parting)
    seeds = [source for source in comparison.suspects if source.kind in SEEDS]
    is_unseeded = bool(first.all(DrewUnseeded)) and not late_seed(first)
    fixed_seeds = [
        met.source
        for met in first.all(SourceMet)
        if met.source.kind == SourceKind.GIVEN_SEED and met.source not in seeds
    ]
    seeds_torch = any(ended.seeds_torch for ended in first.all(RepeatsEnded))
    is_seeded = not is_unseeded and bool(seeds_torch or fixed_seeds)
    main_seeds = [source for source in seeds if source.name in MAIN_SEEDS]
    if main_seeds or (seeds and not is_seeded):  # it is meant to differ
        named = (main_seeds or seeds)[:SUSPECTS_SHOWN]
        return Unchecked(f"{differ}: {'; '.join(_cause(each, each.site) for each in named)}")

    inquiry = comparison.inquire()
    is_finding = parting.lasts and not is_unseeded
    if source := inquiry.source:
        if is_finding:
            return Found(_traced(differ, source, inquiry))
        return Unchecked(f"{differ}: {_cause(source, inquiry.site)}")

    if inquiry.control_agrees:  # a call may have varied before it was excused
        is_explained = bool(first.all(DriftExcused))
        return None if is_explained else Unchecked(f"{differ}, but later runs agreed")
    if is_seeded and parting.step:
        return Found(_untraced(differ, inquiry))
    where = f", first in {call_place(inquiry.call)}" if inquiry.call else ""
    return Unchecked(f"{differ}{where}")


def _difference(parting: Parting) -> str:
    if parting.step is None:
        return "two runs compute different values"
    return f"two runs have different weights after step {parting.step:,}"


def _cause(source: Source, site: Site | None) -> str:
    return CAUSES[source.kind].format(name=source.name, at=f" at {place(site)}" if site else "")


def _traced(differ: str, source: Source, inquiry: Inquiry) -> Finding:
    lines = (("the cause is at", inquiry.site), ("by", source.library))
    return Finding(
        kind=KIND,
        tensor=inquiry.tensor,
        call=inquiry.call,
        what=(
            f"{differ.capitalize()}, because {_cause(source, inquiry.site)}. Runs agree with "
            "every such cause held still, and differ again when this one alone is let go."
        ),
        remedy=REMEDIES[source.kind],
        chapter=chapters.TWO_RUNS,
        related=tuple((words, site) for words, site in lines if site),
    )


def _untraced(differ: str, inquiry: Inquiry) -> Finding:
    what = f"{differ.capitalize()}, even with every seed that was seen held still."
    remedy = UNTRACED
    if inquiry.tensor:
        what += " This tensor is the first to differ."
    elif inquiry.call:
        what += " This call is the first to give other values, from tensors that are the same."
        remedy = f"{SELDOM} {UNTRACED}"
    return Finding(KIND, inquiry.tensor, inquiry.call, what, remedy, chapters.TWO_RUNS, False)
