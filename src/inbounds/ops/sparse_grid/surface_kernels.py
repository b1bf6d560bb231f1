"""Marching cubes in Triton, with the results of `surface_reference` in the same order.

Cells are numbered through all the blocks in order, and a program takes one *chunk* of them. A first
pass counts each chunk's vertices and triangles. A running sum of the counts says where each chunk's
belong, and a second pass writes them there. So no place depends on which thread comes first.
"""

import functools
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from inbounds._compat.compiler import never_compiled
from inbounds.kernels.floats import float_bits, from_bits
from inbounds.kernels.indexing import cdiv
from inbounds.ops.sparse_grid import surface_reference
from inbounds.ops.sparse_grid.neighbour_kernels import AROUND, blocks_in_order
from inbounds.ops.sparse_grid.surface_reference import Field, check_count
from inbounds.ops.sparse_grid.table_kernels import BITS, CENTRE
from inbounds.runtime.dtypes import accumulation_dtype
from inbounds.runtime.launch import kernel, launch
from inbounds.runtime.plans.cache import PlanCache

CHUNK = tl.constexpr(256)
CASE_LENGTH = tl.constexpr(3 * surface_reference.MOST_TRIANGLES + 1)


class Cells(NamedTuple):
    """A chunk of cells: the place of each one's block, and its coordinates in that block."""

    block: tl.tensor
    xyz: tl.tuple
    mask: tl.tensor


def mesh(field: Field) -> tuple[Tensor, Tensor]:
    return _extract(field, with_triangles=True)


def points(field: Field) -> Tensor:
    return _extract(field, with_triangles=False)[0]


@never_compiled
def _extract(field: Field, with_triangles: bool) -> tuple[Tensor, Tensor]:
    keys, indices, used = field.table.entries()
    values, size = field.values, max(int(used), 0)
    vertex_count = both = 0
    if size:
        table = _table_of_cases(values.device) if with_triangles else None
        inputs = (values, field.weights, table)
        options = (field.grid_dim, float_bits(field.iso_value), float_bits(field.least_weight))
        *found, ends = _COUNT((*inputs, keys[:size], indices), options)

        # The triangles' running sum carries on from the vertices'.
        chunks = ends.shape[0] // 2
        vertex_count, both = ends[chunks - 1 :: chunks].tolist()
        check_count(vertex_count if with_triangles else 0)

    vertices = values.new_empty((vertex_count, 3), dtype=accumulation_dtype(values.dtype))
    triangles = values.new_empty((both - vertex_count, 3), dtype=torch.int32)
    if vertex_count:
        _WRITE((*inputs, vertices, triangles, *found, ends), options)
    return vertices, triangles


def _count(
    values: Tensor,
    weights: Tensor,
    table: Tensor | None,
    keys: Tensor,
    indices: Tensor,
    *options: int,
) -> tuple[Tensor | None, ...]:
    codes, places, rows = blocks_in_order(keys, indices)
    shared = _shared_arguments(values, weights, rows, *options)
    cells, cases = shared["cells"], None
    chunks = cdiv(cells, CHUNK.value)
    if table is not None:
        cases = keys.new_empty(cells, dtype=torch.uint8)
        launch(surface_cases_kernel, chunks, cases_ptr=cases, **shared)

    marks, counts = keys.new_empty(cells, dtype=torch.int16), codes.new_empty(2 * chunks)
    launch(
        surface_count_kernel,
        chunks,
        counts_ptr=counts,
        marks_ptr=marks,
        cases_ptr=cases,
        table_ptr=table,
        places_ptr=places,
        **shared,
    )
    return codes, places, rows, cases, marks, counts.cumsum(0, dtype=torch.long)


def _write(
    values: Tensor,
    weights: Tensor,
    table: Tensor | None,
    vertices: Tensor,
    triangles: Tensor,
    codes: Tensor,
    places: Tensor,
    rows: Tensor,
    cases: Tensor | None,
    marks: Tensor,
    ends: Tensor,
    *options: int,
) -> tuple[None]:
    launch(
        surface_write_kernel,
        ends.shape[0] // 2,
        vertices_ptr=vertices,
        triangles_ptr=None if table is None else triangles,
        ends_ptr=ends,
        codes_ptr=codes,
        marks_ptr=marks,
        cases_ptr=cases,
        table_ptr=table,
        places_ptr=places,
        **_shared_arguments(values, weights, rows, *options),
    )
    return (None,)


_INPUTS = ("tsdfs", "weights", "table")
_FOUND = ("codes", "places", "rows", "cases", "marks", "ends")
_COUNT = PlanCache(_count, (*_INPUTS, "keys", "indices"))
_WRITE = PlanCache(_write, (*_INPUTS, "vertices", "triangles", *_FOUND))


def _shared_arguments(
    values: Tensor,
    weights: Tensor,
    rows: Tensor,
    grid_dim: int,
    iso_value_bits: int,
    least_weight_bits: int,
) -> dict[str, Any]:
    return {
        "any_alignment": ("values_ptr", "weights_ptr"),
        "rows_ptr": rows,
        "values_ptr": values,
        "weights_ptr": weights,
        "iso_value_bits": iso_value_bits,
        "least_weight_bits": least_weight_bits,
        "value_row_stride": values.stride(0),
        "value_cell_stride": values.stride(1),
        "weight_row_stride": weights.stride(0),
        "weight_cell_stride": weights.stride(1),
        "cells": rows.shape[0] * grid_dim**3,
        "GRID_DIM": grid_dim,
    }


@functools.cache
def _table_of_cases(device: torch.device) -> Tensor:
    """For each case: `corner * 4 + axis` of each triangle's three edges, and then their number."""
    corner, axis = surface_reference.table_of_cases().flatten(1, 2).unbind(-1)
    count = (corner >= 0).sum(1, keepdim=True) // 3
    return torch.cat([corner * 4 + axis, count], 1).to(device, torch.int8)


@triton.jit
def _own_cells(cells: tl.tensor, GRID_DIM: tl.constexpr) -> tl.tuple:
    """The numbers of this program's cells, and where they are."""
    PER_BLOCK: tl.constexpr = GRID_DIM * GRID_DIM * GRID_DIM
    first = tl.program_id(0).to(tl.int64) * CHUNK
    number = first + tl.arange(0, CHUNK)
    # Only `first` needs a 64-bit division.
    onwards = (first % PER_BLOCK).to(tl.uint32) + tl.arange(0, CHUNK).to(tl.uint32)
    xyz = (
        (onwards % GRID_DIM).to(tl.int32),
        (onwards // GRID_DIM % GRID_DIM).to(tl.int32),
        (onwards // (GRID_DIM * GRID_DIM) % GRID_DIM).to(tl.int32),
    )
    return number, Cells(first // PER_BLOCK + onwards // PER_BLOCK, xyz, number < cells)


@triton.jit
def _step(
    around_ptr: tl.tensor,
    own: Cells,
    corner: tl.tensor,
    mask: tl.tensor,
    DIRECTION: tl.constexpr,
    GRID_DIM: tl.constexpr,
) -> tl.tuple:
    """One cell on or back along each axis whose bit is set in `corner`.

    Gives that cell's block as `around_ptr` names it, its place in the block, and whether it exists.
    """
    neighbour, within = tl.zeros((CHUNK,), tl.int32), tl.zeros((CHUNK,), tl.int32)
    for axis in tl.static_range(2, -1, -1):
        at = own.xyz[axis] + DIRECTION * (corner >> axis & 1)
        leaves = tl.where(at == (GRID_DIM if DIRECTION > 0 else -1), DIRECTION, 0)
        neighbour = neighbour * 3 + 1 + leaves
        within = within * GRID_DIM + at - leaves * GRID_DIM
    block = tl.load(around_ptr + own.block * AROUND + neighbour, mask, other=-1)
    return block.to(tl.int64), within, block >= 0


@triton.jit
def _height(
    field: tl.tuple, own: Cells, corner: tl.tensor, mask: tl.tensor, GRID_DIM: tl.constexpr
) -> tl.tuple:
    """The value at a corner of each cell's cube less the surface's, and whether it is known."""
    rows_ptr, values_ptr, weights_ptr, iso_value_bits, least_weight_bits, strides = field
    row, within, exists = _step(rows_ptr, own, corner, mask, 1, GRID_DIM)
    value = tl.load(values_ptr + row * strides[0] + within * strides[1], exists, other=0)
    weight = tl.load(weights_ptr + row * strides[2] + within * strides[3], exists, other=0)

    # A tensor meets a number in the dtype that PyTorch would take.
    if value.dtype != tl.float64:
        value = value.to(tl.float32)
    if not weight.dtype.is_floating():
        weight = weight.to(tl.float32)
    is_known = exists & (weight >= from_bits(least_weight_bits, weight.dtype))
    height = value - from_bits(iso_value_bits, value.dtype)
    return height, is_known & (tl.abs(value) < float("inf"))


@kernel
def surface_cases_kernel(
    cases_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    values_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    iso_value_bits: tl.int64,
    least_weight_bits: tl.int64,
    value_row_stride: tl.int64,
    value_cell_stride: tl.int64,
    weight_row_stride: tl.int64,
    weight_cell_stride: tl.int64,
    cells: tl.int64,
    GRID_DIM: tl.constexpr,
) -> None:
    """A cube with an unknown corner gets case 0, which has no triangles."""
    strides = (value_row_stride, value_cell_stride, weight_row_stride, weight_cell_stride)
    field = (rows_ptr, values_ptr, weights_ptr, iso_value_bits, least_weight_bits, strides)
    number, own = _own_cells(cells, GRID_DIM)

    case, is_whole = tl.zeros((CHUNK,), tl.int32), own.mask
    for corner in tl.static_range(8):
        height, is_known = _height(field, own, corner, own.mask, GRID_DIM)
        case |= (height < 0).to(tl.int32) << corner
        is_whole &= is_known
    tl.store(cases_ptr + number, tl.where(is_whole, case, 0), own.mask)


@triton.jit
def _edges_in_triangles(
    cases_ptr: tl.tensor, places_ptr: tl.tensor, own: Cells, GRID_DIM: tl.constexpr
) -> tl.tensor:
    """A bit for each axis: whether any of the four cubes around that edge has a vertex on it."""
    edges = tl.zeros((CHUNK,), tl.int32)
    for corner in tl.static_range(7):  # the cell is this corner of the cube
        block, within, exists = _step(places_ptr, own, corner, own.mask, -1, GRID_DIM)
        cube_ptr = cases_ptr + block * (GRID_DIM * GRID_DIM * GRID_DIM) + within
        case = tl.load(cube_ptr, exists, other=0).to(tl.int32)
        for axis in tl.static_range(3):
            edges |= ((case >> corner ^ case >> (corner | 1 << axis)) & 1) << axis
    return edges


@triton.jit
def _edges_crossed(field: tl.tuple, own: Cells, GRID_DIM: tl.constexpr) -> tl.tensor:
    """A bit for each axis: whether that edge's ends are known, and on opposite sides."""
    edges = tl.zeros((CHUNK,), tl.int32)
    low, low_is_known = _height(field, own, 0, own.mask, GRID_DIM)
    for axis in tl.static_range(3):
        high, is_known = _height(field, own, 1 << axis, low_is_known, GRID_DIM)
        is_crossed = is_known & (tl.minimum(low, high) < 0) & (tl.maximum(low, high) > 0)
        edges |= is_crossed.to(tl.int32) << axis
    return edges


@triton.jit
def _count_bits(edges: tl.tensor) -> tl.tensor:
    return (edges & 1) + (edges >> 1 & 1) + (edges >> 2 & 1)


@triton.jit
def _load_case(
    cases_ptr: tl.tensor, table_ptr: tl.tensor, number: tl.tensor, mask: tl.tensor
) -> tl.tuple:
    """Each cube's line of the table, and how many triangles it has."""
    line_ptr = table_ptr + tl.load(cases_ptr + number, mask, other=0).to(tl.int32) * CASE_LENGTH
    return line_ptr, tl.load(line_ptr + CASE_LENGTH - 1).to(tl.int32)


@kernel
def surface_count_kernel(
    counts_ptr: tl.tensor,
    marks_ptr: tl.tensor,
    cases_ptr: tl.tensor,
    table_ptr: tl.tensor,
    places_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    values_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    iso_value_bits: tl.int64,
    least_weight_bits: tl.int64,
    value_row_stride: tl.int64,
    value_cell_stride: tl.int64,
    weight_row_stride: tl.int64,
    weight_cell_stride: tl.int64,
    cells: tl.int64,
    GRID_DIM: tl.constexpr,
) -> None:
    """A cell's *mark* is its edges' three bits, below the count of its chunk's earlier vertices."""
    number, own = _own_cells(cells, GRID_DIM)
    if cases_ptr is None:
        strides = (value_row_stride, value_cell_stride, weight_row_stride, weight_cell_stride)
        field = (rows_ptr, values_ptr, weights_ptr, iso_value_bits, least_weight_bits, strides)
        edges, triangles = _edges_crossed(field, own, GRID_DIM), 0
    else:
        edges = _edges_in_triangles(cases_ptr, places_ptr, own, GRID_DIM)
        triangles = tl.sum(_load_case(cases_ptr, table_ptr, number, own.mask)[1])

    vertices = _count_bits(edges)
    tl.store(marks_ptr + number, (tl.cumsum(vertices) - vertices) << 3 | edges, own.mask)
    tl.store(counts_ptr + tl.program_id(0), tl.sum(vertices))
    tl.store(counts_ptr + tl.num_programs(0) + tl.program_id(0), triangles)


@triton.jit
def _vertex_on(
    marks_ptr: tl.tensor, ends_ptr: tl.tensor, number: tl.tensor, axis: tl.tensor, mask: tl.tensor
) -> tl.tuple:
    """The place of the vertex on an edge of each cell, and whether there is one."""
    mark = tl.load(marks_ptr + number, mask, other=0).to(tl.int32)
    first = tl.load(ends_ptr + number // CHUNK - 1, mask & (number >= CHUNK), other=0)
    return first + (mark >> 3) + _count_bits(mark & (1 << axis) - 1), (mark >> axis & 1) != 0


@kernel
def surface_write_kernel(
    vertices_ptr: tl.tensor,
    triangles_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    codes_ptr: tl.tensor,
    marks_ptr: tl.tensor,
    cases_ptr: tl.tensor,
    table_ptr: tl.tensor,
    places_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    values_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    iso_value_bits: tl.int64,
    least_weight_bits: tl.int64,
    value_row_stride: tl.int64,
    value_cell_stride: tl.int64,
    weight_row_stride: tl.int64,
    weight_cell_stride: tl.int64,
    cells: tl.int64,
    GRID_DIM: tl.constexpr,
) -> None:
    strides = (value_row_stride, value_cell_stride, weight_row_stride, weight_cell_stride)
    field = (rows_ptr, values_ptr, weights_ptr, iso_value_bits, least_weight_bits, strides)
    number, own = _own_cells(cells, GRID_DIM)
    chunk, chunks = tl.program_id(0), tl.num_programs(0)

    if tl.load(ends_ptr + chunk) > tl.load(ends_ptr + chunk - 1, chunk > 0, other=0):
        code = tl.load(codes_ptr + own.block, own.mask, other=0)
        low, _ = _height(field, own, 0, own.mask, GRID_DIM)
        for axis in tl.static_range(3):
            vertex, exists = _vertex_on(marks_ptr, ends_ptr, number, axis, own.mask)
            high, _ = _height(field, own, 1 << axis, exists, GRID_DIM)
            drop = tl.where(exists, low - high, 1.0)
            share = tl.div_rn(low, drop) if low.dtype == tl.float32 else low / drop
            for other in tl.static_range(3):
                block = (code >> BITS * other) % (2 * CENTRE) - CENTRE
                start = (block * GRID_DIM + own.xyz[other]).to(low.dtype)
                position = start + share if other == axis else start
                tl.store(vertices_ptr + vertex * 3 + other, position, exists)

    if triangles_ptr is not None:
        line_ptr, count = _load_case(cases_ptr, table_ptr, number, own.mask)
        first = tl.load(ends_ptr + chunks + chunk - 1) - tl.load(ends_ptr + chunks - 1)
        out_ptr = triangles_ptr + (first + tl.cumsum(count) - count) * 3
        for triangle in range(tl.max(count)):
            for point in tl.static_range(3):
                mask = triangle < count
                edge = tl.load(line_ptr + triangle * 3 + point, mask, other=0).to(tl.int32)
                place, within, is_there = _step(places_ptr, own, edge >> 2, mask, 1, GRID_DIM)
                owner = place * (GRID_DIM * GRID_DIM * GRID_DIM) + within
                index, _ = _vertex_on(marks_ptr, ends_ptr, owner, edge & 3, is_there)
                tl.store(out_ptr + triangle * 3 + point, index, mask)
