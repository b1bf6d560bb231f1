from collections.abc import Callable

from DCNv4.functions import dcnv4_func


def as_if_one_image(choose: Callable) -> Callable:
    return lambda batch, *sizes: choose(1, *sizes)


# Run this once, before the first forward pass.
dcnv4_func.findspec = as_if_one_image(dcnv4_func.findspec)
dcnv4_func.find_spec_bwd = as_if_one_image(dcnv4_func.find_spec_bwd)
