"""Where a batch puts its temporary tensors. `on_stub_gpu.py` plays batches."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from inbounds.runtime.batching import ALIGNMENT, Lifetime, lay_out

LIFETIMES = st.builds(
    lambda nbytes, first, steps: Lifetime(nbytes, first, first + steps),
    st.integers(1, 3000),
    st.integers(0, 6),
    st.integers(0, 4),
)


@given(st.lists(LIFETIMES, max_size=10))
def test_tensors_that_are_needed_at_the_same_time_never_overlap(lifetimes):
    offsets, total = lay_out(dict(enumerate(lifetimes)))
    placed = [(offsets[slot], lifetime) for slot, lifetime in enumerate(lifetimes)]
    assert all(start % ALIGNMENT == 0 and start + own.nbytes <= total for start, own in placed)
    for (start, own), (other_start, other) in itertools.permutations(placed, 2):
        if own.first <= other.first <= own.last:
            assert start + own.nbytes <= other_start or other_start + other.nbytes <= start


def test_memory_is_used_again():
    lifetimes = {3: Lifetime(1000, 0, 1), 4: Lifetime(100, 1, 2), 5: Lifetime(900, 2, 3)}
    assert lay_out(lifetimes) == ({3: 0, 4: 1024, 5: 0}, 1124)
