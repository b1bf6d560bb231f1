"""The backward pass of `ctc_loss`.

A target of L labels has 2L + 1 *states*: a blank before each label, the label, and a last blank.
The forward pass leaves `log_alpha`, the log-probability of being in each state at each time.
Walking back from the end gives `log_beta`, that of finishing from there. Their product over the
likelihood is the state's *share* of that time step. A class's gradient is its probability less the
shares of its states. PyTorch adds those with atomics, and here they are added in order.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds.kernels.indexing import cdiv, divmod32, next_power_of_2
from inbounds.runtime import checks
from inbounds.runtime.launch import kernel, launch
from inbounds.runtime.plans.cache import PlanCache

NEVER = tl.constexpr(float("-inf"))  # the logarithm of zero
DENSE_BLOCK = 1024
TILE = 1024  # times by labels


def ctc_loss_backward(
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Sequence[int],
    target_lengths: Sequence[int],
    neg_log_likelihood: Tensor,
    log_alpha: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    if log_probs.numel() == 0:
        return log_probs.new_zeros(log_probs.shape)
    if targets.dim() == 1:
        starts = [0, *itertools.accumulate(target_lengths)][:-1]
    else:
        starts = [row * targets.shape[1] for row in range(len(targets))]
    lengths = torch.tensor([input_lengths, target_lengths, starts], device="cpu")
    lengths = lengths.to(log_probs.device, non_blocking=True)
    labels = targets.flatten() if targets.numel() else lengths[0]  # which is then never read
    tensors = (log_probs, grad, labels.to(log_probs.device), lengths, neg_log_likelihood, log_alpha)
    return _GRADIENT(tensors, (blank, zero_infinity))[0]


def _gradient(
    log_probs: Tensor,
    grad: Tensor,
    labels: Tensor,
    lengths: Tensor,
    loss: Tensor,
    log_alpha: Tensor,
    blank: int,
    zero_infinity: bool,
) -> tuple[Tensor]:
    times, batch, classes = log_probs.shape
    states = log_alpha.shape[2]
    checks.same_device(log_probs=log_probs, grad=grad, loss=loss, log_alpha=log_alpha)
    checks.shape("log_alpha", log_alpha, (batch, times, states), "it comes from the forward pass")
    checks.shape("input_lengths", lengths[0], (batch,), "one for each sequence")
    for name, tensor in (("grad", grad), ("neg_log_likelihood", loss)):
        checks.shape(name, tensor, (batch,), "one for each sequence")

    shares, out = log_alpha.new_empty(log_alpha.shape), log_probs.new_empty(log_probs.shape)
    slots = next_power_of_2(max(states // 2 + 1, 32))
    shared: dict[str, Any] = {
        "log_probs_ptr": log_probs.contiguous(),
        "lengths_ptr": lengths,
        "loss_ptr": loss.contiguous(),
        "times": times,
        "batch": batch,
        "classes": classes,
    }
    of_targets: dict[str, Any] = {
        "shares_ptr": shares,
        "labels_ptr": labels.contiguous(),
        "all_labels": labels.shape[0],
        "states": states,
        "blank": blank,
        "SLOTS": slots,
    }
    of_output: dict[str, Any] = {
        "out_ptr": out,
        "grad_ptr": grad.contiguous(),
        "ZERO_INFINITY": zero_infinity,
    }
    launch(
        state_shares_kernel,
        batch,
        num_warps=min(slots // 32, 16),
        **shared,
        **of_targets,
        log_alpha_ptr=log_alpha.contiguous(),
    )
    launch(
        probabilities_kernel,
        cdiv(out.numel(), DENSE_BLOCK),
        **shared,
        **of_output,
        BLOCK_SIZE=DENSE_BLOCK,
    )
    block_times = max(TILE // slots, 1)
    launch(
        subtract_shares_kernel,
        batch * cdiv(times, block_times),
        **shared,
        **of_targets,
        **of_output,
        BLOCK_TIMES=block_times,
    )
    return (out,)


_GRADIENT = PlanCache(
    _gradient, ("log_probs", "grad", "targets", "lengths", "neg_log_likelihood", "log_alpha")
)


@triton.jit
def _log_add(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    high, low = tl.where(a > b, a, b), tl.where(a > b, b, a)
    return tl.where(low == NEVER, high, high + tl.log(1 + tl.exp(low - high)))


@triton.jit
def _sequence(
    lengths_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    sequence: tl.tensor,
    batch: tl.tensor,
    times: tl.tensor,
    states: tl.tensor,
    all_labels: tl.tensor,
) -> tl.tuple:
    """Its times, its number of labels and a pointer to those, cut to what the tensors hold."""
    start = tl.maximum(tl.load(lengths_ptr + 2 * batch + sequence), 0)
    count = tl.minimum(tl.load(lengths_ptr + batch + sequence), all_labels - start)
    length = tl.minimum(tl.load(lengths_ptr + sequence), times)
    return length, tl.minimum(count, (states - 1) // 2), labels_ptr + start


@kernel
def state_shares_kernel(
    shares_ptr: tl.tensor,
    log_alpha_ptr: tl.tensor,
    log_probs_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    loss_ptr: tl.tensor,
    times: tl.int64,
    batch: tl.int64,
    classes: tl.int64,
    states: tl.int64,
    all_labels: tl.int64,
    blank: tl.int64,
    SLOTS: tl.constexpr,
) -> None:
    """A program walks one sequence backwards. Slot j holds label j and the blank before it."""
    sequence, slot = tl.program_id(0).to(tl.int64), tl.arange(0, SLOTS)
    length, count, labels_ptr = _sequence(
        lengths_ptr, labels_ptr, sequence, batch, times, states, all_labels
    )
    label = tl.load(labels_ptr + slot, slot < count, other=-1)
    may_skip = label != tl.load(labels_ptr + slot + 1, slot + 1 < count, other=-1)
    has_label = (label >= 0) & (label < classes)
    has_blank = (slot <= count) & (blank >= 0) & (blank < classes)
    next_slot = tl.minimum(slot + 1, SLOTS - 1)
    loss = tl.load(loss_ptr + sequence)

    # The log-probability of finishing from each state, without this time step's own.
    blank_beta = tl.where(slot == count, 0.0, NEVER).to(loss.dtype)
    label_beta = tl.where(slot == count - 1, 0.0, NEVER).to(loss.dtype)
    row_ptr = log_probs_ptr + ((length - 1) * batch + sequence) * classes
    state = (sequence * times + length - 1) * states + 2 * slot

    # Each step's numbers are loaded one step early, since the steps must wait for each other.
    blank_log_prob = tl.load(row_ptr + blank + 0 * slot, has_blank & (length > 0), other=NEVER)
    label_log_prob = tl.load(row_ptr + label, has_label & (length > 0), other=NEVER)
    blank_alpha = tl.load(log_alpha_ptr + state, has_blank & (length > 0))
    label_alpha = tl.load(log_alpha_ptr + state + 1, has_label & (length > 0))
    for step in range(length):
        tl.store(shares_ptr + state, tl.exp(blank_alpha + blank_beta + loss), has_blank)
        tl.store(shares_ptr + state + 1, tl.exp(label_alpha + label_beta + loss), has_label)
        from_blank, from_label = blank_beta + blank_log_prob, label_beta + label_log_prob

        row_ptr, state, goes_on = row_ptr - batch * classes, state - states, step + 1 < length
        blank_log_prob = tl.load(row_ptr + blank + 0 * slot, has_blank & goes_on, other=NEVER)
        label_log_prob = tl.load(row_ptr + label, has_label & goes_on, other=NEVER)
        blank_alpha = tl.load(log_alpha_ptr + state, has_blank & goes_on)
        label_alpha = tl.load(log_alpha_ptr + state + 1, has_label & goes_on)

        blank_beta = _log_add(from_blank, from_label)
        # A label leads to the next blank, and past it unless the next label is the same.
        onward = tl.where(
            may_skip, tl.gather(blank_beta, next_slot, 0), tl.gather(from_blank, next_slot, 0)
        )
        label_beta = _log_add(from_label, onward)


@kernel
def probabilities_kernel(
    out_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    log_probs_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    loss_ptr: tl.tensor,
    times: tl.int64,
    batch: tl.int64,
    classes: tl.int64,
    ZERO_INFINITY: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """The gradient of a class that has no state."""
    index = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = index < times * batch * classes
    time, sequence = divmod32(index // classes, batch)
    counts = mask & (time < tl.load(lengths_ptr + sequence))
    loss = tl.load(loss_ptr + sequence)
    if ZERO_INFINITY:
        counts &= -loss != NEVER
    probability = tl.exp(tl.load(log_probs_ptr + index, counts, other=0.0))
    probability += 0.0 * loss  # NaN for an impossible target, as in PyTorch
    tl.store(out_ptr + index, tl.where(counts, probability * tl.load(grad_ptr + sequence), 0), mask)


@kernel
def subtract_shares_kernel(
    out_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    shares_ptr: tl.tensor,
    log_probs_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    loss_ptr: tl.tensor,
    times: tl.int64,
    batch: tl.int64,
    classes: tl.int64,
    states: tl.int64,
    all_labels: tl.int64,
    blank: tl.int64,
    ZERO_INFINITY: tl.constexpr,
    SLOTS: tl.constexpr,
    BLOCK_TIMES: tl.constexpr,
) -> None:
    """Each slot sums all the states of its class. Slots of one class so store the same number."""
    sequence, block = divmod32(tl.program_id(0), tl.cdiv(times, BLOCK_TIMES))
    length, count, labels_ptr = _sequence(
        lengths_ptr, labels_ptr, sequence, batch, times, states, all_labels
    )
    time, slot = block * BLOCK_TIMES + tl.arange(0, BLOCK_TIMES), tl.arange(0, SLOTS)
    counts = time < length
    if ZERO_INFINITY:
        counts &= -tl.load(loss_ptr + sequence + 0 * time) != NEVER
    label = tl.where(slot < count, tl.load(labels_ptr + slot, slot < count), blank)
    mask = counts[:, None] & (slot <= count)[None, :]

    row_ptr = shares_ptr + (sequence * times + time) * states
    blanks = tl.sum(tl.load(row_ptr[:, None] + 2 * slot[None, :], mask, other=0.0), 1)
    total = tl.where((label == blank)[None, :], blanks[:, None], 0.0)
    for other in range(count):
        share = tl.load(row_ptr + 2 * other + 1, counts, other=0.0)
        total += tl.where((label == tl.load(labels_ptr + other))[None, :], share[:, None], 0.0)

    mask &= ((label >= 0) & (label < classes))[None, :]
    index = (time[:, None] * batch + sequence) * classes + label[None, :]
    probability = tl.exp(tl.load(log_probs_ptr + index, mask, other=0.0))
    tl.store(out_ptr + index, (probability - total) * tl.load(grad_ptr + sequence), mask)
