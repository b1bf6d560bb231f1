"""Look for drift in every operator of PyTorch's OpInfo database, forward and backward.

It needs the `expecttest` package, which that database imports.
"""

import argparse
import contextlib
import itertools
import json
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from benchmarks.records import environment, store
from benchmarks.repeatable.enlarge import Arguments, lengths_in, tiled
from benchmarks.repeatable.modes import MODES, behaviour
from benchmarks.workers import CORES, Failure, Job, Pool, has_gpu

PUBLISHED = Path(__file__).parents[1] / "sweep.json"
DATABASE = "torch.testing._internal.common_methods_invocations"
DEVICE = "cuda"
TRIAL, MEDIUM, LARGE = 1, 1 << 12, 1 << 20  # elements
MOST_INPUTS, MOST_SAMPLES, QUICK_SECONDS, ENOUGH_SECONDS = 10, 400, 0.05, 1.5
WORST_FIRST = ("drifts", "raises", "repeats")
# These return memory as it was found, or do not check what tiling makes of their arguments.
LEFT_OUT = ("empty", "as_strided", "resize", "jiterator", "_unsafe", "sparse", "_segment_reduce")
LEFT_OUT += ("embedding_bag",)
# Their time or memory grows much faster than their inputs.
KEPT_SMALL = re.compile(
    r"linalg|conv_transpose|^unbind|^bmm|diag_embed|embedding|multilabel_margin"
)
COMPILE_SECONDS = 40
Row = dict[str, Any]


def operators() -> list[Any]:
    __import__(DATABASE)
    return sys.modules[DATABASE].op_db


def operator_names() -> list[str]:
    return [op.full_name for op in operators()]


def step(function: Callable[..., Any], arguments: Arguments) -> list[Tensor]:
    """The outputs, and the gradients under fixed random weights."""
    leaves = [tensor for tensor in arguments.tensors() if tensor.requires_grad]
    copies = arguments.changed(Tensor.clone)  # it may change them
    result = function(*copies.positional, **copies.named)
    outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
    losses = [out for out in outputs if out.requires_grad and out.layout is torch.strided]
    if not (losses and leaves):
        return outputs
    weights = [torch.randn_like(loss) for loss in losses]
    return [*outputs, *torch.autograd.grad(losses, leaves, weights, materialize_grads=True)]


def inputs_for(op: Any) -> Iterator[Arguments]:
    """Large ones that the operator accepts. The CPU tries each first, where a mistake is cheap."""
    differentiable = op.supports_autograd and torch.float32 in op.supported_backward_dtypes(DEVICE)
    made = op.sample_inputs("cpu", torch.float32, requires_grad=differentiable)
    samples = [
        Arguments((s.input, *s.args), s.kwargs) for s in itertools.islice(made, MOST_SAMPLES)
    ]
    samples = [s for s in samples if s.size() > 1 and "device" not in s.named]
    spread = samples[:: max(len(samples) // (MOST_INPUTS // 2), 1)]
    by_sample = [[(sample, length) for length in lengths_in(sample)] for sample in spread]

    for sample, length in filter(None, itertools.chain(*itertools.zip_longest(*by_sample))):
        with contextlib.suppress(Exception):
            with contextlib.suppress(NotImplementedError):  # an operator for the GPU alone
                step(op, tiled(sample, length, TRIAL, "cpu"))
            medium = tiled(sample, length, MEDIUM, DEVICE)
            step(op, medium)
            started = time.perf_counter()
            outputs = step(op, medium)
            torch.get_device_module(DEVICE).synchronize()
            grows = any(out.numel() > 64 * max(medium.size(), MEDIUM) for out in outputs)
            if grows or time.perf_counter() - started > QUICK_SECONDS or KEPT_SMALL.search(op.name):
                yield medium
            else:
                step(op, large := tiled(sample, length, LARGE, DEVICE))
                yield large


def worst(found: list[str]) -> str:
    return min(found, key=WORST_FIRST.index)


def examine(number: int, compiled: bool) -> Row:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    op = operators()[number]
    row: Row = {"name": op.full_name, "inputs": 0}
    is_unsupported = torch.float32 not in op.supported_dtypes(DEVICE)
    if is_unsupported or any(word in op.name for word in LEFT_OUT):
        return row
    if DEVICE == "cuda":
        torch.cuda.set_per_process_memory_fraction(0.06)

    is_elementwise = type(op).__name__ in ("UnaryUfuncInfo", "BinaryUfuncInfo")
    inputs, deadline = [], None
    for arguments in itertools.islice(inputs_for(op), 1 if is_elementwise else MOST_INPUTS):
        inputs.append(arguments)
        deadline = deadline or time.perf_counter() + ENOUGH_SECONDS
        if time.perf_counter() > deadline or (len(inputs) == 3 and "linalg" in op.name):
            break
    if not inputs:
        return row

    row["inputs"], found = len(inputs), {}
    for mode, enter in MODES.items():
        with enter():
            found[mode] = [behaviour(partial(step, op, arguments)) for arguments in inputs]
        row[mode] = worst(found[mode])

    if compiled and not is_elementwise:
        # The input that is likeliest to drift, and of those the one with the longest axis.
        def promise(index: int) -> tuple[bool, int]:
            longest = max(max(t.shape, default=0) for t in inputs[index].tensors())
            return (found["default"][index], found["flag"][index]) != ("repeats",) * 2, longest

        row["compiled"] = _compiled(op, inputs[max(range(len(inputs)), key=promise)])
    if row["ours"] == "drifts":
        row["has_unwritten_output"] = all(_repeats_when_filled(op, each) for each in inputs)
    return row


def _repeats_when_filled(op: Any, arguments: Arguments) -> bool:
    """Whether all that differs is padding which the operator returns and never writes."""
    with MODES["flag"]():
        torch.utils.deterministic.fill_uninitialized_memory = True
        return behaviour(partial(step, op, arguments)) == "repeats"


def _give_up(*_: object) -> None:
    raise TimeoutError(f"not within {COMPILE_SECONDS} s")


def _compiled(op: Any, arguments: Arguments) -> str:
    with MODES["ours"]():
        torch.compiler.reset()
        sys.modules["torch._inductor.config"].compile_threads = 1
        function = torch.compile(lambda *args, **kwargs: op.op(*args, **kwargs), dynamic=False)
        signal.signal(signal.SIGALRM, _give_up)
        signal.alarm(COMPILE_SECONDS)
        try:
            return behaviour(partial(step, function, arguments))
        except Exception as error:
            return f"does not compile: {type(error).__name__}: {str(error)[:120]}"
        finally:
            signal.alarm(0)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.repeatable.sweep", description=__doc__
    )
    parser.add_argument("names", nargs="*", help="examine only these, and keep the other rows")
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out")
    options = parser.parse_args()
    if not has_gpu():
        parser.error("this needs a CUDA GPU, and none was found")

    earlier = json.loads(PUBLISHED.read_text(encoding="utf-8"))["rows"] if options.names else []
    rows = {row["name"]: row for row in earlier}
    with Pool(CORES, imports=[DATABASE, "torch._inductor.compile_fx"]) as pool:
        names = pool.call(operator_names)
        if unknown := set(options.names) - set(names):
            parser.error(f"OpInfo has no operator {min(unknown)!r}")
        numbers = map(names.index, options.names or names)
        jobs = [Job(examine, (number, not options.eager)) for number in numbers]
        for job, row in pool.run(jobs):
            if isinstance(row, Failure):
                row = {"name": names[job.arguments[0]], "inputs": 0, "error": row.message[:200]}
            rows[row["name"]] = row
            print(row, flush=True)
        results = {
            "environment": pool.call(environment),
            "rows": [rows[name] for name in sorted(rows)],
        }
    store(PUBLISHED, results)
    written = [row for row in rows.values() if not row.get("has_unwritten_output")]
    outcomes = [row.get(mode) for row in written for mode in ("ours", "compiled")]
    return int("drifts" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
