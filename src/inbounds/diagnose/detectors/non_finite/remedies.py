"""What to change, by the cause and by the operator."""

import math

from inbounds.diagnose.detectors.non_finite.messages import Cause, Examined
from inbounds.diagnose.model.findings import CallInfo

BY_CAUSE = {
    Cause.HANDED_IN: (
        "Mend it where it is read or computed, or leave such samples out. `torch.nan_to_num` "
        "replaces values that are known to be missing."
    ),
    Cause.UNINITIALISED: "Give all of it a value before it is used, as `torch.zeros` does.",
    Cause.PRECISION: "Compute this part in a wider dtype.",
}
IN_A_BATCH = (
    "If the loader has workers, ask again with `num_workers=0`, since a transform there may have "
    "made it."
)
AFTER_MASK = (
    "See that the mask leaves something in every row, and never hides a target. Or mask with "
    "`torch.finfo(dtype).min`, which is finite."
)
HALF_OVERFLOW = (
    "Use bfloat16, which has the range of float32, or run this part in float32 under "
    "`torch.autocast(..., enabled=False)`."
)
OVERFLOW = (
    "Bound its inputs, or work with logarithms, as `logsumexp` and `softplus` do. If the values "
    "grew during training, lower the learning rate or clip the gradients."
)
AT_A_KINK = (
    "The forward call has no finite derivative at this input, as `sqrt`, `log`, `pow` and `std` "
    "have none at 0, and `acos` at 1. Keep its input away from there, with `clamp` or a small "
    "constant. A `torch.where` afterwards does not help."
)
# By the operator's name, without "aten::", "_foreach_" and a final "_".
BY_OPERATOR = {
    ("log", "log2", "log10", "log1p", "xlogy"): (
        "Keep its input above 0 with `clamp(min=...)`, or use a function that works with "
        "logarithms throughout, such as `log_softmax` or `logsigmoid`."
    ),
    ("sqrt", "rsqrt", "pow"): "Keep its input above 0, with `clamp(min=...)` or a small constant.",
    ("div", "reciprocal", "addcdiv", "remainder", "fmod"): (
        "Keep the divisor away from 0, with `clamp(min=...)` or a small constant. In float16, a "
        "constant below 6e-8 is 0, as Adam's usual `eps` is."
    ),
    ("exp", "exp2", "expm1", "sinh", "cosh", "prod", "cumprod"): OVERFLOW,
    ("acos", "asin", "atanh", "erfinv", "logit"): "Clamp its input to just inside its domain.",
    ("_ctc_loss", "_cudnn_ctc_loss"): (
        "An input must be as long as its target, and one longer for each repeated label. Leave "
        "shorter ones out, or pass `zero_infinity=True`."
    ),
    ("mean", "var", "std", "nll_loss_forward", "nll_loss2d_forward"): (
        "Handle the case of too few elements: an empty selection, a batch of one, or a batch in "
        "which every target is ignored."
    ),
}
BAD_NUMBER = "It is given a Python number that is not finite. Mend that where it is computed."
OTHERWISE = "Keep its inputs in the range where it is defined."


def remedy(examined: Examined, call: CallInfo, after_mask: bool) -> str:
    cause, dtype = examined.cause, examined.tensor.dtype
    numbers = (operand.low for operand in examined.operands if operand.is_finite)
    if not (after_mask or all(map(math.isfinite, numbers))):
        return BAD_NUMBER
    if cause == Cause.HANDED_IN and examined.tensor.samples:
        return f"{IN_A_BATCH} {BY_CAUSE[cause]}"
    if cause in BY_CAUSE:
        return BY_CAUSE[cause]
    if cause == Cause.OVERFLOW:
        return HALF_OVERFLOW if dtype == "float16" else OVERFLOW
    if after_mask:
        return AFTER_MASK
    if call.backward and call.name.startswith("aten::"):
        return AT_A_KINK

    name = call.name.removeprefix("aten::").removeprefix("_foreach_").removesuffix("_")
    return next((text for names, text in BY_OPERATOR.items() if name in names), OTHERWISE)
