"""The deformable operators' entry points in other libraries: their arguments, and imitations.

Each function here gives the arguments of one call, in that library's order.
"""

import torch

from inbounds.patching.family.routes import FAMILY
from tests.support import seeded

SHAPES, STARTS = [(3, 4), (2, 2)], [0, 12]
# Kernel, stride, padding and dilation, each as height and width. Then two groups of 3 channels.
WINDOW = (3, 2, 1, 2, 1, 0, 1, 2, 2, 3, 1.5)
WINDOW_OPTIONS = {"kernel_size": (3, 2), "stride": (1, 2), "padding": (1, 0), "dilation": (1, 2)}


def made(device, *shapes):
    return [seeded(*shape, seed=seed).float().to(device) for seed, shape in enumerate(shapes)]


def attention_inputs(device):
    """The values, locations and weights, and the output's gradient."""
    value, where, *rest = made(
        device, (2, 16, 2, 4), (2, 5, 2, 2, 3, 2), (2, 5, 2, 2, 3), (2, 5, 8)
    )
    return value, where * 0.3 + 0.5, *rest


def levels(device):
    return torch.tensor(SHAPES, device=device), torch.tensor(STARTS, device=device)


def attention_forward(device):
    value, *points, _ = attention_inputs(device)
    return value, *levels(device), *points, 64


def attention_backward(device):
    return *attention_forward(device)[:-1], attention_inputs(device)[-1], 64


def mmcv_attention_backward(device):
    return (
        *attention_backward(device)[:-1],
        *map(torch.zeros_like, attention_inputs(device)[:3]),
        64,
    )


def flash_apply(device):
    value, locations, scores, _ = attention_inputs(device)
    return value, *levels(device), torch.cat([locations.flatten(3), scores.flatten(3)], 3), 64, 3


def flash_forward(device):
    return *flash_apply(device), 8, 256


def flash_backward(device):
    return *flash_apply(device)[:4], attention_inputs(device)[-1], 64, 3, 1, 256


def dcnv3_inputs(device):
    return made(device, (2, 4, 5, 6), (2, 4, 2, 24), (2, 4, 2, 12), (2, 4, 2, 6))


def dcnv3_forward(device):
    return *dcnv3_inputs(device)[:3], *WINDOW, 256


def dcnv3_backward(device):
    return *dcnv3_inputs(device)[:3], *WINDOW, dcnv3_inputs(device)[3], 256


def dcnv4_inputs(device):
    return made(device, (2, 4, 5, 6), (2, 4, 2, 40), (2, 4, 2, 6))


def dcnv4_forward(device, softmax=False):
    return *dcnv4_inputs(device)[:2], *WINDOW, 256, 0, 8, 256, softmax


def dcnv4_backward(device, softmax=False):
    return *dcnv4_inputs(device)[:2], *WINDOW, 256, dcnv4_inputs(device)[2], 0, 1, 256, softmax


def convolution_inputs(device):
    """The input, offset, weight, bias and mask, and the output's gradient."""
    return made(
        device, (2, 4, 4, 5), (2, 24, 4, 2), (6, 2, 3, 2), (6,), (2, 12, 4, 2), (2, 6, 4, 2)
    )


WIDTH_FIRST, HEIGHT_FIRST = (2, 3, 2, 1, 0, 1, 2, 1, 2, 2), (*WINDOW[:8], 2, 2)


def convolution_forward(device):
    x, offset, weight, _, _, out = convolution_inputs(device)
    return x, weight, offset, out, None, None, *WIDTH_FIRST, 2


def convolution_backward_input(device):
    x, offset, weight, _, _, grad = convolution_inputs(device)
    return (
        x,
        offset,
        grad,
        torch.zeros_like(x),
        torch.zeros_like(offset),
        weight,
        None,
        *WIDTH_FIRST,
        2,
    )


def convolution_backward_parameters(device):
    x, offset, weight, _, _, grad = convolution_inputs(device)
    return x, offset, grad, torch.zeros_like(weight), None, None, *WIDTH_FIRST, 1, 2


def modulated_forward(device):
    x, offset, weight, bias, mask, out = convolution_inputs(device)
    return x, weight, bias, None, offset, mask, out, None, *HEIGHT_FIRST, True


def modulated_backward(device):
    x, offset, weight, bias, mask, grad = convolution_inputs(device)
    buffers = map(torch.zeros_like, (x, weight, bias, offset, mask))
    return x, weight, bias, None, offset, mask, None, *buffers, grad, *HEIGHT_FIRST, True


def transformers_layer(device):
    value, *points, _ = attention_inputs(device)
    return None, value, None, SHAPES, None, *points, 64


def transformers_function(device):
    value, *points, _ = attention_inputs(device)
    return value, SHAPES, *points


def transformers_v2(device):
    value, locations, weights, _ = attention_inputs(device)
    return value, SHAPES, locations.flatten(3, 4), weights.flatten(3), [4, 2]


ARGUMENTS = {
    "ms_deform_attn_forward": attention_forward,
    "ms_deform_attn_backward": attention_backward,
    "mmcv._ext:ms_deform_attn_backward": mmcv_attention_backward,
    "FlashDeformAttnFunction.apply": flash_apply,
    "flash_deform_attn_forward": flash_forward,
    "flash_deform_attn_backward": flash_backward,
    "dcnv3_forward": dcnv3_forward,
    "dcnv3_backward": dcnv3_backward,
    "dcnv4_forward": dcnv4_forward,
    "dcnv4_backward": dcnv4_backward,
    "deform_conv_forward": convolution_forward,
    "deform_conv_backward_input": convolution_backward_input,
    "deform_conv_backward_parameters": convolution_backward_parameters,
    "modulated_deform_conv_forward": modulated_forward,
    "modulated_deform_conv_backward": modulated_backward,
    "MultiScaleDeformableAttention.forward": transformers_layer,
    "multi_scale_deformable_attention": transformers_function,
    "multi_scale_deformable_attention_v2": transformers_v2,
}
# Those that are written in Python. The others are compiled, and so have no code to look at.
SOURCES = {
    "FlashDeformAttnFunction.apply": """
import torch
class FlashDeformAttnFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, *arguments): return "theirs"
""",
    "MultiScaleDeformableAttention.forward": """
class MultiScaleDeformableAttention:
    def forward(self, value, value_spatial_shapes, value_spatial_shapes_list, level_start_index,
                sampling_locations, attention_weights, im2col_step): return "theirs"
""",
    "multi_scale_deformable_attention": """
def multi_scale_deformable_attention(value, value_spatial_shapes, sampling_locations,
                                     attention_weights): return "theirs"
""",
    "multi_scale_deformable_attention_v2": """
def multi_scale_deformable_attention_v2(value, value_spatial_shapes, sampling_locations,
    attention_weights, num_points_list, method="default"): return "theirs"
""",
}
COMPILED = "import functools\n{} = functools.partial(lambda *arguments, **named: 'theirs')\n"


def _entry_point(target):
    """Its arguments, and the files of a library that has only it."""
    module, _, function = target.partition(":")
    files = {f"{module.replace('.', '/')}.py": SOURCES.get(function, COMPILED.format(function))}
    if "." in module:
        files[f"{module.partition('.')[0]}/__init__.py"] = ""
    return ARGUMENTS.get(target) or ARGUMENTS[function], files


ENTRY_POINTS = {
    row.target: _entry_point(row.target)
    for row in FAMILY
    if ":" in row.target and "DCNv4Function" not in row.target
}
