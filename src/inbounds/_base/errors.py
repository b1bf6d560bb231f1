"""The package's exception, and the checks of arguments that are not tensors.

Each message names the argument, what arrived, what was expected and the remedy.
"""

from collections.abc import Collection


class ArgumentError(ValueError, RuntimeError):
    """An operator refused an argument before launching anything.

    The libraries we replace raise ``ValueError`` for some bad arguments and ``RuntimeError`` for
    others. This is both, so an existing ``except`` clause still catches it.
    """

    __module__ = "inbounds"  # so that a traceback shows the name to catch


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        listed = ", ".join(repr(choice) for choice in choices)
        raise ArgumentError(f"`{name}` is {value!r}, which is not supported. Pass one of {listed}.")


def is_integer(value: object) -> bool:
    # torch.compile takes a size that varies for an int, but may refuse to look for its attributes.
    return isinstance(value, int) or hasattr(value, "__index__")


def at_least(name: str, minimum: int, *values: int) -> None:
    for value in values:
        if not is_integer(value):
            raise ArgumentError(f"`{name}` is {value!r}, which is not an integer. Pass one.")
        if value < minimum:
            raise ArgumentError(f"`{name}` is {value}, which is too small. Pass {minimum} or more.")
