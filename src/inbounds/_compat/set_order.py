"""Choose the order in which sets are iterated over.

Python has no hook for that, so this replaces a pointer in CPython's type objects. It is found by
its value, which the C API gives, and not by its offset. If it is not there, nothing is changed.
"""

import atexit
import ctypes
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

# Given the set's own iterator, its size and the frame that asked, it returns the iterator to use.
Reorder = Callable[[Iterator[Any], int, FrameType], Iterator[Any]]

_TP_ITER = 62  # `Py_tp_iter`, of the stable ABI
_GetIterator = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
_get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(
    ("PyType_GetSlot", ctypes.pythonapi)
)


def intercept(reorder: Reorder) -> None:
    """Until the interpreter exits."""
    for kind in (set, frozenset):
        _intercept(kind, reorder)


def _intercept(kind: Any, reorder: Reorder) -> None:
    original = _get_slot(kind, _TP_ITER)
    count = type.__basicsize__ // ctypes.sizeof(ctypes.c_void_p)
    fields = (ctypes.c_void_p * count).from_address(id(kind))
    slot = next((i for i in range(count) if fields[i] == original), None)
    if slot is None:
        return

    @_GetIterator
    def get_iterator(members: Any) -> Iterator[Any]:
        try:
            return reorder(kind.__iter__(members), kind.__len__(members), sys._getframe(1))
        except BaseException:  # none can pass through the C code that called this
            return kind.__iter__(members)

    def restore(_kept_alive: object = get_iterator) -> None:
        fields[slot] = original

    fields[slot] = ctypes.cast(get_iterator, ctypes.c_void_p).value
    atexit.register(restore)
