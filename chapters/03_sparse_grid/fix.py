import ash
from torch import Tensor


def query(self: ash.SparseDenseGrid, x: Tensor) -> tuple[Tensor, ...]:
    whole = x.detach().floor()  # round once, and do the rest in integers
    cells = whole.int()
    grid_indices, masks = self.engine.find(cells // self.grid_dim)
    cell_indices = self._linearize_cell_coords(cells % self.grid_dim)
    return grid_indices, cell_indices, x - whole, masks


ash.SparseDenseGrid.query = query  # mends every grid, bounded or not
