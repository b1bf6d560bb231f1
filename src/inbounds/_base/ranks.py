"""Which process of a distributed job this is, by what its launcher left in the environment."""

import os

# Each launcher's variable for the rank, with the one for the number of ranks. The first set counts.
_SIZES = {
    "RANK": "WORLD_SIZE",
    "LOCAL_RANK": "WORLD_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
}


def rank_from_environment() -> str:
    """As text, since some launchers give a node and a rank within it. "0" with no launcher."""
    variable, node = _variable(), os.environ.get("NODE_RANK") or "0"
    rank = os.environ[variable] if variable else "0"
    return f"{rank} of node {node}" if variable == "LOCAL_RANK" and node != "0" else rank


def rank_among_several() -> int | None:
    """None unless a launcher has started more than one rank."""
    variable = _variable()
    if variable is None or os.environ.get(_SIZES[variable], "1") == "1":
        return None
    return int(os.environ[variable]) if os.environ[variable].isdecimal() else None


def _variable() -> str | None:
    return next(filter(os.environ.get, _SIZES), None)
