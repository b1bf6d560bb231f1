"""Junk in place of whatever uninitialised memory happens to hold."""

import math

from inbounds._compat.dispatch import DispatchMode


class Poison(DispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if "empty" in func.name() and result.numel():
            result.fill_(math.nan if result.is_floating_point() else 12345)
        return result


def poisoned(function):
    """`function`, with junk in each tensor that it gets from any of the `empty` operators."""

    def call(*arguments):
        with Poison():
            return function(*arguments)

    return call
