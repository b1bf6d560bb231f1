"""Copy a matrix by its address, as a careless kernel would."""

import argparse
import ctypes

import fix
import torch


def raw_copy(source: torch.Tensor) -> torch.Tensor:
    result = torch.empty(source.shape, dtype=source.dtype)
    ctypes.memmove(result.data_ptr(), source.data_ptr(), source.nbytes)
    return result


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--columns", type=int, default=3)
parser.add_argument("--transposed", action="store_true")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()

matrix = torch.arange(3.0 * args.columns).view(3, args.columns)
source = matrix.T if args.transposed else matrix
copy = fix.raw_copy(source) if args.fixed else raw_copy(source)
print("right" if torch.equal(copy, source) else "wrong")
