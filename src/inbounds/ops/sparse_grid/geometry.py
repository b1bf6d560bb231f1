"""A grid's methods for rays, surfaces and filters, in world units and with their checks."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

import torch
from torch import Tensor

from inbounds.ops.sparse_grid import filters, shapes
from inbounds.ops.sparse_grid.implementations import implementation
from inbounds.ops.sparse_grid.lattice import Lattice
from inbounds.ops.sparse_grid.ray_reference import MOST_STEPS, Lines
from inbounds.ops.sparse_grid.surface_reference import Field
from inbounds.runtime import checks
from inbounds.runtime.backends import Backend


class Geometry(Lattice):
    @torch.no_grad()
    def ray_find_near_far(
        self,
        rays_o: Tensor,
        rays_d: Tensor,
        t_min: float | Tensor,
        t_max: float | Tensor,
        t_step: float | None = None,
        *,
        backend: Backend = "auto",
    ) -> tuple[Tensor, Tensor]:
        """For each ray, a range of distances around the blocks that it meets.

        A ray is tried every half block, so it can pass unnoticed through a block's corner.

        Args:
            rays_o: (N, 3) origins.
            rays_d: (N, 3) directions, of unit length.
            t_min: where to start looking: a number, or one for each ray. Below 0 counts as 0.
            t_max: where to stop.
            t_step: has no effect, as in torch-ash.
            backend: as for :func:`grid_sample`.

        Returns:
            The (N,) near and far ends. A ray that meets no block has a negative near end.
        """
        lines = self._in_cells(rays_o, rays_d, t_min=t_min, t_max=t_max)
        keys, _, size = self.engine.entries()
        with implementation("ray", backend, lines) as rays:
            near, far = rays.near_and_far(lines, keys, size, self.grid_dim)
        return near * self.cell_size, far * self.cell_size

    @torch.no_grad()
    def ray_sample(
        self,
        rays_o: Tensor,
        rays_d: Tensor,
        rays_near: float | Tensor,
        rays_far: float | Tensor,
        max_samples_per_ray: int,
        *,
        backend: Backend = "auto",
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Cut each ray into intervals where it passes through blocks.

        A step is the range divided by ``max_samples_per_ray``, and at least 0.7 cells. Each
        interval starts where the ray's last one ended, so the first after a gap spans that gap,
        and the last may end up to a step past the far end. Through empty space a ray takes
        ``grid_dim`` steps at once, so steps longer than a cell can jump over a block.
        A ray with a negative near end, or with a NaN or infinity, has none.

        Returns:
            The ray, the start and the end of each of M intervals, by ray and then by distance.
            Last, for each of the N rays, how many intervals it and the rays before it have.
        """
        checks.at_least("max_samples_per_ray", 1, max_samples_per_ray)
        most = min(int(max_samples_per_ray), MOST_STEPS)
        lines = self._in_cells(rays_o, rays_d, rays_near=rays_near, rays_far=rays_far)
        keys, _, size = self.engine.entries()
        with implementation("ray", backend, lines) as rays:
            sampled, starts, ends, totals = rays.samples(lines, keys, size, self.grid_dim, most)
        return sampled, starts * self.cell_size, ends * self.cell_size, totals

    def ray_init_(
        self, ray_o: Tensor, rays_d: Tensor, rays_near: Tensor, rays_far: Tensor, dilation: int = 3
    ) -> NoReturn:
        raise NotImplementedError(
            "`ray_init_` is not implemented, here or in torch-ash. Pass points along the rays to "
            "`spatial_init_`."
        )

    @torch.no_grad()
    def extract_mesh(
        self,
        tsdfs: Tensor,
        weights: Tensor,
        iso_value: float = 0.0,
        weight_thr: float = 1.0,
        *,
        backend: Backend = "auto",
    ) -> tuple[Tensor, Tensor]:
        """The surface on which ``tsdfs`` equals ``iso_value``, by marching cubes.

        Args:
            tsdfs: a value for each cell, shaped as ``embeddings[..., 0]``.
            weights: the same shape. A cube with a corner whose weight is below ``weight_thr``,
                or whose value is not finite, has no triangles.
            backend: as for :func:`grid_sample`.

        Returns:
            (V, 3) world positions and (T, 3) int32 indices into them, on the grid's device.
            Triangles face the larger values.
        """
        field = self._field(tsdfs, weights, iso_value, weight_thr)
        with implementation("surface", backend, [field.values, field.weights]) as surface:
            vertices, triangles = surface.mesh(field)
        return self.transform_cell_to_world(vertices), triangles

    def marching_cubes(
        self,
        tsdfs: Tensor,
        weights: Tensor,
        color_fn: Callable[[Tensor], Tensor] | None = None,
        normal_fn: Callable[[Tensor], Tensor] | None = None,
        iso_value: float = 0.0,
        weight_thr: float = 1.0,
        vertices_only: bool = False,
        *,
        backend: Backend = "auto",
    ) -> Any:
        """:meth:`extract_mesh` as torch-ash returns it, or None if there is no surface.

        That is an Open3D ``TriangleMesh``, or with ``vertices_only`` a ``PointCloud``. Without
        Open3D it is an object with the same fields, such as ``mesh.vertex.positions`` and
        ``mesh.triangle.indices``, as CPU tensors. The two functions get the world positions.
        As in torch-ash, a point cloud has no point where a cell is exactly ``iso_value``.
        """
        triangles = None
        if vertices_only:
            field = self._field(tsdfs, weights, iso_value, weight_thr)
            with implementation("surface", backend, [field.values, field.weights]) as surface:
                positions = self.transform_cell_to_world(surface.points(field))
        else:
            positions, triangles = self.extract_mesh(
                tsdfs, weights, iso_value, weight_thr, backend=backend
            )
        if len(positions) == 0:
            return None
        return shapes.shape(positions, triangles, {"colors": color_fn, "normals": normal_fn})

    @torch.no_grad()
    def gaussian_filter_(self, size: int, sigma: float) -> None:
        """Blur every feature over a window of ``size`` cells, an odd number, along each axis.

        As in torch-ash, the window spans ``sigma`` standard deviations to either side, so a
        larger ``sigma`` blurs less. Missing blocks count as zero, and free rows become zero.
        """
        blurred = filters.gaussian(self.embeddings, size, sigma, self.engine, self.grid_dim)
        self.embeddings.copy_(blurred)

    @torch.no_grad()
    def convolution(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Filter each feature with its own window. As in torch-ash, there is no gradient.

        Args:
            inputs: (num_embeddings, cells in a block, features).
            weights: (size, size, size, features), by z, y and x, for an odd size.
        """
        checks.tensors(inputs=inputs, weights=weights)
        checks.same_device(grid=self.embeddings, inputs=inputs, weights=weights)
        checks.floating("inputs", inputs)
        expected = (*self.embeddings.shape[:2], *inputs.shape[-1:])
        checks.shape("inputs", inputs, expected, "pass features for every cell of every row")
        return filters.convolution(inputs, weights, self.engine, self.grid_dim)

    def _in_cells(self, rays_o: Tensor, rays_d: Tensor, **limits: float | Tensor) -> Lines:
        origins = self.transform_world_to_cell(self._points("rays_o", rays_o))
        low, high = (self._for_each_ray(len(origins), *limit) for limit in limits.items())
        directions = self._points("rays_d", rays_d)
        checks.shape("rays_d", directions, origins.shape, "pass a direction for each origin")
        return Lines(*(t.float().contiguous() for t in (origins, directions, low, high)))

    def _for_each_ray(self, count: int, name: str, distance: float | Tensor) -> Tensor:
        if isinstance(distance, Real) or getattr(distance, "ndim", None) == 0:
            cells = torch.empty(count, dtype=torch.float32, device=self.device)
            return cells.fill_(float(distance) / self.cell_size)
        checks.tensors(**{name: distance})
        assert isinstance(distance, Tensor)
        distance = distance[:, 0] if distance.shape[1:] == (1,) else distance
        checks.same_device(grid=self.embeddings, **{name: distance})
        checks.shape(name, distance, (count,), "pass a number, or one for each ray")
        return distance.float() * (1 / self.cell_size)

    def _field(self, tsdfs: Tensor, weights: Tensor, iso_value: float, weight_thr: float) -> Field:
        checks.tensors(tsdfs=tsdfs, weights=weights)
        checks.same_device(grid=self.embeddings, tsdfs=tsdfs, weights=weights)
        checks.floating("tsdfs", tsdfs)
        tsdfs, weights = (t.squeeze(2) if t.dim() == 3 else t for t in (tsdfs, weights))
        for name, tensor in (("tsdfs", tsdfs), ("weights", weights)):
            because = "pass one value for each cell, such as `embeddings[..., 0]`"
            checks.shape(name, tensor, self.embeddings.shape[:2], because)
        limits = float(iso_value), float(weight_thr)
        return Field(tsdfs.detach(), weights.detach(), self.engine, self.grid_dim, *limits)
