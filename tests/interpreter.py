"""Triton's interpreter, made several times quicker."""

import triton.language as tl
from triton.runtime import interpreter


def patch_the_language_once_for_each_launch():
    """The interpreter swaps every function of `triton.language` for its own, on each call of a
    helper, and that is most of its time. Within one launch, once is enough."""
    patch, launch = interpreter._patch_lang, interpreter.GridExecutor.__call__
    done = {}

    def patch_once(function):
        modules = frozenset(v for v in function.__globals__.values() if v is tl or v is tl.core)
        if modules not in done:
            done[modules] = patch(function)
        return done[modules]

    def launch_afresh(*args, **kwargs):
        done.clear()
        return launch(*args, **kwargs)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh
