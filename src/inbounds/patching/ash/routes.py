"""The rows of the table of routes for torch-ash. Other packages are called ash too."""

from importlib.util import find_spec
from pathlib import Path

from inbounds.patching.rows import FunctionRoute, ModuleRoute, Route

HERE, GRID = "inbounds.patching.ash", "inbounds.ops.sparse_grid"


def _from(module: str, *names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names}


def _is_unbuilt(folder: Path) -> bool:
    return (folder / "src" / "grid.cu").exists() and find_spec("__ash") is None


_MODULES = {
    "ash.common": _from(f"{GRID}.shapes", "DotDict"),
    "ash.grid": _from(
        GRID, "SparseDenseGrid", "BoundedSparseDenseGrid", "UnBoundedSparseDenseGrid"
    ),
    "ash.grid_nns": _from(f"{GRID}.lattice", "enumerate_neighbor_coord_offsets"),
    "ash.grid_query": _from(
        f"{HERE}.query", "SparseDenseGridQuery", "SparseDenseGridQueryBackward"
    ),
    "ash.hashmap": _from(f"{HERE}.hash_set", "HashSet"),
    "ash.mlp": _from(f"{HERE}.siren", "SirenLayer", "SirenNet"),
    "ash.core": {},
    "ash.embedding": {},
}
_EVERY_NAME = {name: ours for members in _MODULES.values() for name, ours in members.items()}

ASH: tuple[Route, ...] = (
    FunctionRoute(
        "sparse_grid",
        "ash.grid:SparseDenseGrid.query",
        ours=f"{HERE}.query:query",
        label="ash.SparseDenseGrid.query",
        optional=True,
    ),
    FunctionRoute(
        "sparse_grid",
        "ash.grid_query:SparseDenseGridQuery.apply",
        ours=f"{HERE}.query:SparseDenseGridQuery.apply",
        label="ash.SparseDenseGridQuery.apply",
        optional=True,
    ),
    ModuleRoute(
        "sparse_grid",
        "ash",
        modules={"ash": _EVERY_NAME, **_MODULES},
        lacks=("ASHEngine", "ASHModule", "HashEmbedding", "HashMap", "MLP"),
        is_unbuilt=_is_unbuilt,
        counted=(f"{GRID}.function:query", f"{HERE}.query:SparseDenseGridQuery.apply"),
    ),
)
