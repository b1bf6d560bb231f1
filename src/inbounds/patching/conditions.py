"""Conditions for the table of routes. Each gets a call's arguments, and says if it is ours."""


def on_cuda(*args: object, **kwargs: object) -> bool:
    """Any CUDA tensor makes a call ours, so that a stray host tensor gets our error."""
    for argument in (*args, *kwargs.values()) if kwargs else args:
        if getattr(argument, "is_cuda", False):
            return True
    return False
