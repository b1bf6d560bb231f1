"""Run every operator and scatter method on awkward inputs, and print a digest of all the bits."""

import hashlib
import math

import torch

from tests.contract.problems import PROBLEMS
from tests.support import GPU, METHODS, bits, evaluate, scatter_method, seeded

WILD = [math.nan, math.inf, -math.inf, 3e38, -1e7, 6.8e7, 2.0**31, -(2.0**31), -1e-9, -1.0, 1.0]


def awkward_inputs(problem, batch):
    yield problem.inputs(batch, device="cuda", on_lattice=True)
    data, coordinates, *rest = problem.inputs(batch, device="cuda")
    yield [data, coordinates / 1000 + 0.3, *rest]  # crowded
    choice = (seeded(*coordinates.shape).abs() * 30).long().cuda()
    wild = torch.tensor(WILD, device="cuda")[choice % len(WILD)]
    yield [data, torch.where(choice < len(WILD), wild, coordinates), *rest]


def main():
    digest, runs = hashlib.sha256(), 0
    for problem in PROBLEMS:
        function = problem.on(GPU, 3)
        for method in METHODS:
            for inputs in awkward_inputs(problem, 3):
                with scatter_method(method):
                    for result in evaluate(function, inputs):
                        digest.update(bits(result).cpu().numpy())
                runs += 1
    for function, inputs in crowded_cases():
        for result in evaluate(function, inputs):
            digest.update(bits(result).cpu().numpy())
        runs += 1
    print(f"digest of {runs} runs: {digest.hexdigest()}")


def crowded_cases():
    """Thousands of samples on a few pixels, at sizes that choose each method unforced."""
    import inbounds

    def sample(input, grid):
        return inbounds.grid_sample(input, grid, align_corners=True)

    for channels, count in ((3, 1000), (3, 20_001), (24, 20_001)):
        for size in ((5, 7), (3, 5, 7)):
            grid = seeded(3, *[1] * (len(size) - 1), count, len(size)) / 2
            yield sample, [seeded(3, channels, *size).float().cuda(), grid.float().cuda()]


if __name__ == "__main__":
    main()
