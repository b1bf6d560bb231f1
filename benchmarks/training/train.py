"""Train one network in strict deterministic mode, and print a digest of its weights as JSON.

Usage: train.py NETWORK STEPS. It knows nothing of inbounds; `inbounds run` is put in front of it.
"""

import hashlib
import json
import sys
from typing import Any

import torch

from benchmarks.training.networks import NETWORKS, Training


def train(name: str, precision: str, steps: int) -> dict[str, Any]:
    training, digest = Training(name), hashlib.sha256()
    losses = [training.step(NETWORKS[name].small, precision) for _ in range(steps)]
    for tensor in training.model.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return {"weights": digest.hexdigest(), "losses": torch.stack(losses).tolist()}


def main(name: str, steps: str) -> None:
    for precision in ("float32", "bfloat16"):
        torch.use_deterministic_algorithms(True)
        try:
            result = train(name, precision, int(steps))
        except RuntimeError as error:
            result = {"error": str(error).splitlines()[0].partition(", but you set")[0]}
            if precision == "float32" and "deterministic" in result["error"]:
                torch.use_deterministic_algorithms(True, warn_only=True)  # to see how far it drifts
                result |= train(name, precision, int(steps))
        print(json.dumps({precision: result}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
