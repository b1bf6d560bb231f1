"""Run each operator in Triton's own interpreter, then in the tests' quicker one, and compare."""

import torch

from tests.contract.problems import OPERATORS
from tests.interpreter import even_out_releases, speed_up
from tests.support import INTERPRETER, assert_same_bits, evaluate


def results():
    return [
        result
        for problem in OPERATORS
        for result in evaluate(problem.on(INTERPRETER, 1), problem.inputs(1, torch.float16))
    ]


even_out_releases()
expected = results()
speed_up()
assert_same_bits(results(), expected)
