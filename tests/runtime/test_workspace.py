"""Where a script puts its temporary tensors. `on_stub_gpu.py` plays scripts."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from inbounds.runtime.plans.sizes import Arithmetic, evaluate
from inbounds.runtime.plans.workspace import ALIGNMENT, Lifetime, lay_out

LIFETIMES = st.builds(
    lambda nbytes, first, steps: Lifetime(nbytes, first, first + steps),
    st.integers(1, 3000),
    st.integers(0, 6),
    st.integers(0, 4),
)


def laid_out(lifetimes):
    """Each one's offset and the total size, from a layout that was made for other sizes."""
    arithmetic = Arithmetic([1] * len(lifetimes))
    traced = [own._replace(nbytes=n) for own, n in zip(lifetimes, arithmetic.facts, strict=True)]
    offsets, total = lay_out(dict(enumerate(traced)), arithmetic)
    registers = [arithmetic.register_of(offsets[slot]) for slot in range(len(lifetimes))]
    registers.append(arithmetic.register_of(total))
    values = evaluate(arithmetic.instructions, [own.nbytes for own in lifetimes])
    return [values[register] for register in registers]


@given(st.lists(LIFETIMES, max_size=10))
def test_tensors_that_are_needed_at_the_same_time_never_overlap(lifetimes):
    *offsets, total = laid_out(lifetimes)
    placed = list(zip(offsets, lifetimes, strict=True))
    assert all(start % ALIGNMENT == 0 and start + own.nbytes <= total for start, own in placed)
    for (start, own), (other_start, other) in itertools.permutations(placed, 2):
        if own.first <= other.first <= own.last:
            assert start + own.nbytes <= other_start or other_start + other.nbytes <= start


def test_memory_is_used_again():
    lifetimes = [Lifetime(1000, 0, 1), Lifetime(100, 1, 2), Lifetime(900, 3, 4)]
    assert laid_out(lifetimes) == [0, 1024, 0, 1536]
