"""Train some networks, and print each one's losses and a digest of its weights as JSON.

Usage: train.py STEPS NETWORK... It knows nothing of inbounds; `inbounds run` is put in front of it.
"""

import hashlib
import json
import sys
from typing import Any

import torch

from benchmarks.training.networks import NETWORKS, Training


def train(name: str, precision: str, steps: int) -> dict[str, Any]:
    training, digest = Training(name), hashlib.sha256()
    losses = []
    for step in range(steps):
        # TF32 magnifies any rounding, so the first step, whose loss should agree, goes without.
        torch.backends.cudnn.allow_tf32 = step > 0
        losses.append(training.step(NETWORKS[name].small, precision))
    for tensor in training.model.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy())
    return {"weights": digest.hexdigest(), "losses": torch.stack(losses).tolist()}


def main(steps: str, *names: str) -> None:
    for name in names:
        for precision in ("float32", NETWORKS[name].half):
            try:
                result = train(name, precision, int(steps))
            except Exception as error:
                result = {"error": f"{type(error).__name__}: {str(error)[:300]}"}
            print(json.dumps({"network": name, "precision": precision, **result}), flush=True)
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main(*sys.argv[1:])
