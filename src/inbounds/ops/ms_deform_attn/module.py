"""The deformable attention layer."""

import math

import torch
from torch import Tensor, nn

from inbounds.ops.ms_deform_attn import levels
from inbounds.ops.ms_deform_attn.function import ms_deform_attn
from inbounds.runtime import checks
from inbounds.runtime.dtypes import at_least_float32


class MSDeformAttn(nn.Module):
    """Deformable DETR's attention layer, with its arguments, initial values and checkpoints.

    Args:
        d_model: the width of a token.
        n_levels: how many feature maps there are.
        n_heads: it must divide ``d_model``.
        n_points: how many points each head samples in each map.
    """

    def __init__(
        self, d_model: int = 256, n_levels: int = 4, n_heads: int = 8, n_points: int = 4
    ) -> None:
        super().__init__()
        checks.divides("n_heads", n_heads, channels=d_model)
        checks.at_least("n_levels", 1, n_levels)
        checks.at_least("n_points", 1, n_points)
        self.d_model, self.n_heads = d_model, n_heads
        self.n_levels, self.n_points = n_levels, n_points
        self.im2col_step = 64  # it has no effect, but users' code reads it

        taps = n_heads * n_levels * n_points
        self.sampling_offsets = nn.Linear(d_model, 2 * taps)
        self.attention_weights = nn.Linear(d_model, taps)
        self.value_proj = nn.Linear(d_model, d_model)
        self.output_proj = nn.Linear(d_model, d_model)
        self._reset_parameters()

    @torch.no_grad()
    def _reset_parameters(self) -> None:
        """Each head begins by looking in a direction of its own, a pixel further for each point.

        Deformable DETR calls this by name.
        """
        for parameter in (self.sampling_offsets.weight, *self.attention_weights.parameters()):
            parameter.zero_()
        for projection in (self.value_proj, self.output_proj):
            nn.init.xavier_uniform_(projection.weight)
            projection.bias.zero_()

        angles = torch.arange(self.n_heads, dtype=torch.float32) * (2 * math.pi / self.n_heads)
        directions = torch.stack([angles.cos(), angles.sin()], 1)
        directions /= directions.abs().amax(1, keepdim=True)
        distances = torch.arange(1, self.n_points + 1).unsqueeze(1)
        bias = self.sampling_offsets.bias.view(self.n_heads, self.n_levels, self.n_points, 2)
        bias.copy_(directions[:, None, None] * distances)

    def forward(
        self,
        query: Tensor,
        reference_points: Tensor,
        input_flatten: Tensor,
        input_spatial_shapes: levels.Shapes,
        input_level_start_index: levels.Starts,
        input_padding_mask: Tensor | None = None,
    ) -> Tensor:
        """Map (N, queries, d_model) tokens to as many new ones.

        Args:
            query: those tokens.
            reference_points: (N, queries, levels, 2): the x and y, from 0 to 1, around which each
                query looks. With 4 in place of 2, they are a box's centre, width and height.
            input_flatten: (N, S, d_model): the maps' pixels, as in :func:`ms_deform_attn`.
            input_spatial_shapes: that function's ``spatial_shapes``.
            input_level_start_index: that function's ``level_start_index``.
            input_padding_mask: (N, S), true for each pixel that is to count as zero.
        """
        self._check_tokens(query=query, input_flatten=input_flatten)
        because = "it has as many images as `input_flatten`, and they are its first axis"
        checks.shape("query", query, (input_flatten.shape[0], *query.shape[1:]), because)
        value = self.value_proj(input_flatten)
        if input_padding_mask is not None:
            _check_padding_mask(input_padding_mask, value)
            value = value.masked_fill(input_padding_mask.unsqueeze(-1), 0)
        value = value.unflatten(2, (self.n_heads, self.d_model // self.n_heads))
        shapes, starts = levels.as_tensors(value, input_spatial_shapes, input_level_start_index)
        because = "the layer was built for that many `n_levels`"
        checks.shape("input_spatial_shapes", shapes, (self.n_levels, 2), because)

        taps = (self.n_heads, self.n_levels, self.n_points)
        offsets = at_least_float32(self.sampling_offsets(query)).unflatten(2, (*taps, 2))
        scores = self.attention_weights(query).unflatten(2, (self.n_heads, -1))
        weights = scores.softmax(3).unflatten(3, taps[1:])
        locations = self._locations(reference_points, offsets, shapes)
        return self.output_proj(ms_deform_attn(value, shapes, starts, locations, weights))

    def _check_tokens(self, **tokens: Tensor) -> None:
        checks.tensors(**tokens)
        for name, tensor in tokens.items():
            checks.dimensions(name, tensor, {3: "(N, tokens, d_model)"})
            because = "the layer was built for that `d_model`"
            checks.shape(name, tensor, (*tensor.shape[:2], self.d_model), because)

    def _locations(self, references: Tensor, offsets: Tensor, shapes: Tensor) -> Tensor:
        """An offset counts in pixels from a point. In a box, `n_points` of it reach the edge."""
        checks.tensors(reference_points=references)
        if references.dim() != 4 or references.shape[3] not in (2, 4):
            raise checks.ArgumentError(
                f"`reference_points` has shape {tuple(references.shape)}, but (N, queries, levels, "
                "2) was expected, or 4 in place of 2 for boxes."
            )
        references = references[:, :, None, :, None]
        if references.shape[-1] == 2:
            return references + offsets / shapes.flip(1).unsqueeze(1)
        return references[..., :2] + offsets / self.n_points * references[..., 2:] * 0.5


class FlashDeformAttn(MSDeformAttn):
    """The DCNv4 package's name for :class:`MSDeformAttn`. Their checkpoints are the same."""


def _check_padding_mask(mask: Tensor, value: Tensor) -> None:
    checks.tensors(input_padding_mask=mask)
    if mask.dim() and mask.shape[-1] != 1:  # an axis of 1 is broadcast
        because = "pass one flag for each pixel of `input_flatten`"
        checks.shape("input_padding_mask", mask, (*mask.shape[:-1], value.shape[1]), because)
