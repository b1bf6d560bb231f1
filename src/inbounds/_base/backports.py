"""What Python 3.11 added and the package needs, for Python 3.10."""

import contextlib
import sys
import warnings
from collections.abc import Iterator

__all__ = ["StrEnum", "add_note", "ignoring_warnings"]

if sys.version_info >= (3, 11):
    from enum import StrEnum

    add_note = BaseException.add_note
else:
    from enum import Enum

    class StrEnum(str, Enum):
        __str__ = str.__str__

    def add_note(error: BaseException, note: str, /) -> None:
        """A traceback shows no notes here, so this one joins the message."""
        error.args = (f"{error}\n{note}",)


@contextlib.contextmanager
def ignoring_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
