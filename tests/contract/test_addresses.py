"""What the interpreter would let pass: stray addresses, and float atomics that meet."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

from tests.support import INTERPRETER, METHODS, evaluate, scatter_method

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU has its own checks")

# A pointer carries the number of its argument in bits that no address uses.
TAG = np.uint64(2**52)


def addresses_of(tensor):
    """Those of its own elements, and not of the rest of its storage."""
    every = torch.arange(tensor.untyped_storage().nbytes() // tensor.element_size())
    own = every.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).flatten()
    return (tensor.untyped_storage().data_ptr() + own * tensor.element_size()).numpy()


@pytest.fixture
def faults(monkeypatch):
    """Collects the faults of every access that an interpreted kernel makes."""
    found, allowed = set(), []
    convert = interpreter._implicit_cvt

    def tagged(argument):
        value = convert(argument)
        if isinstance(argument, torch.Tensor):
            allowed.append(addresses_of(argument).astype(np.uint64))
            value.handle.data += np.uint64(len(allowed)) * TAG
        return value

    def audit(name, pointers_at, mask_at):
        access = getattr(interpreter.InterpreterBuilder, name)

        def audited(self, *args, **kwargs):
            args, handle = list(args), args[pointers_at]
            pointers, mask = np.broadcast_arrays(handle.data, mask_at is None or args[mask_at].data)
            used = pointers[mask.astype(bool)]
            for tag in np.unique(used // TAG):
                if not np.isin(used[used // TAG == tag] % TAG, allowed[int(tag) - 1]).all():
                    found.add("a stray address")
            if "atomic" in name and args[2].data.dtype.kind == "f" and len(set(used)) < len(used):
                found.add("float atomics that meet")
            args[pointers_at] = interpreter.TensorHandle(handle.data % TAG, handle.dtype)
            return access(self, *args, **kwargs)

        monkeypatch.setattr(interpreter.InterpreterBuilder, name, audited)

    monkeypatch.setattr(interpreter, "_implicit_cvt", tagged)
    audit("create_masked_load", 0, 1)
    audit("create_masked_store", 0, 2)
    audit("create_atomic_rmw", 1, 3)
    audit("create_atomic_cas", 0, None)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_access_is_inside_its_own_tensor_and_alone(operator, method, faults):
    with scatter_method(method):
        evaluate(operator.on(INTERPRETER), operator.inputs())
    assert not faults


@triton.jit
def add_pairs(out_ptr, values_ptr):
    lane = tl.arange(0, 4)
    tl.atomic_add(out_ptr + lane // 2, tl.load(values_ptr + lane))


@pytest.mark.parametrize(
    ("out", "values", "is_stray"),
    [
        pytest.param(slice(4, 6), slice(0, 4), False, id="in bounds"),
        pytest.param(slice(3, 5), slice(0, 3), True, id="into another argument"),
        pytest.param(slice(6, 8), slice(0, 3), True, id="into the rest of its storage"),
        pytest.param(slice(6, 8), slice(0, 5, 2), True, id="between its elements"),
    ],
)
def test_the_audit_sees_each_fault(faults, out, values, is_stray):
    memory = torch.ones(8)
    add_pairs[(1,)](memory[out], memory[values])
    assert faults == {"float atomics that meet", *["a stray address"] * is_stray}
