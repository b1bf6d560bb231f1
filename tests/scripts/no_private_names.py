"""Use each operator as if every private name were gone, but for those given as arguments."""

import pkgutil
import sys

import torch
from torch.autograd import forward_ad

resolve = pkgutil.resolve_name


def gone(name):
    if name not in sys.argv[1:]:
        raise AttributeError(name)
    return resolve(name)


pkgutil.resolve_name = gone

from inbounds._compat import probe  # noqa: E402
from tests.contract.problems import OPERATORS  # noqa: E402
from tests.interpreter import speed_up  # noqa: E402
from tests.support import GPU, INTERPRETER, Target, assert_close, evaluate  # noqa: E402

speed_up()
target = GPU if torch.cuda.is_available() else INTERPRETER
for problem in OPERATORS:
    function = problem.on(target, 1)
    for scale in (1.0, 0.5, 0.25):  # the third call plays a plan, if there can be one
        inputs = [tensor * scale for tensor in problem.inputs(1, device=target.device)]
        truth = evaluate(problem.truth, [tensor.cpu().double() for tensor in inputs])
        assert_close(evaluate(function, inputs), truth)

    # The output is linear in the data, apart from any bias.
    function, (data, *rest) = problem.on(Target(target.device, "auto"), 1), inputs
    linear = function(data, *rest) - function(0 * data, *rest)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(data, data), *rest)).tangent
    _, transformed = torch.func.jvp(lambda x, f=function, rest=rest: f(x, *rest), (data,), (data,))
    assert_close([tangent, transformed], [linear, linear], roundings=10)

assert sum(probe.found.values()) == len(sys.argv[1:]) and len(probe.found) > 10
print("They agree with float64.")
