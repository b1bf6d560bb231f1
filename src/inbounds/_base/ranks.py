"""Which process of a distributed job this is, by what its launcher left in the environment."""

import os


def rank_from_environment() -> str:
    """As text, since some launchers give a node and a rank within it. "0" with no launcher."""
    if rank := os.environ.get("RANK"):
        return rank
    if rank := os.environ.get("LOCAL_RANK"):
        node = os.environ.get("NODE_RANK") or "0"
        return rank if node == "0" else f"{rank} of node {node}"
    return os.environ.get("SLURM_PROCID") or os.environ.get("OMPI_COMM_WORLD_RANK") or "0"
