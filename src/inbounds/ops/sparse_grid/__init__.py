"""torch-ash's sparse-dense voxel grid: dense blocks of cells, allocated where needed."""
