"""The operator contract: a backward pass that is compiled, after a forward pass that was not."""

import pytest
import torch

from tests.support import TRITON_TARGETS, assert_close, evaluate, seeded


@pytest.mark.slow
@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_compiled_autograd_follows_an_eager_forward_pass(operator, target):
    function, inputs = operator.on(target, 1), operator.inputs(1, device=target.device)
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out, called = function(*leaves), []
    grad = seeded(*out.shape).bfloat16().to(out)

    def backend(graph, example_inputs):
        called.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    torch.compiler.reset()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend=backend, fullgraph=True)):
        out.backward(grad)
    assert any(name.startswith("inbounds.") and "_backward" in name for name in called), called
    truth = evaluate(operator.truth, [tensor.cpu().double() for tensor in inputs], grad)
    assert_close([leaf.grad for leaf in leaves], truth[1:])
