"""What a diagnosis does in a release of PyTorch or Triton that lacks a private name."""

import collections
import importlib.util
import os
import types

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from inbounds._compat import probe
from inbounds._compat.versions import torch_is_older


@pytest.fixture(params=["private", "public"])
def compat(request, monkeypatch):
    """Loads a copy of a module of `_compat`, with every private name or with none."""
    if request.param == "public":
        monkeypatch.setattr(probe, "private", lambda name, fallback=None: fallback)

    def load(name):
        importlib.import_module(f"inbounds._compat.{name}")
        spec = importlib.util.find_spec(f"inbounds._compat.{name}")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    load.is_private = request.param == "private"
    return load


def test_tensors_are_found_and_replaced_in_containers(compat):
    state = compat("tensor_state")
    pair = collections.namedtuple("Pair", "low high")
    old, new = torch.zeros(1), torch.ones(1)
    nested = ([old, 1], {"pair": pair("text", old)})

    assert [id(tensor) for tensor in state.nested_tensors(nested)] == [id(old)] * 2
    replaced = state.map_tensors(lambda _: new, nested)
    assert replaced == ([new, 1], {"pair": ("text", new)}) and replaced[1]["pair"].high is new


def test_tensors_without_memory_are_told(compat):
    state = compat("tensor_state")
    assert state.has_storage(torch.ones(1)) and not state.has_storage(torch.eye(2).to_sparse())
    assert state.is_symbolic_zero(torch.ops.aten._efficientzerotensor([2]))
    assert not any(map(state.is_symbolic_zero, [torch.zeros(2), torch.zeros(0)]))


def test_a_modules_members_are_listed(compat):
    state = compat("module_state")
    module = prune.identity(nn.Linear(2, 2), "weight")
    module.child = nn.ReLU()
    module.register_buffer("cache", torch.zeros(1), persistent=False)

    assert list(state.parameters(module)) == ["bias", "weight_orig"]
    assert list(state.buffers(module)) == ["weight_mask", "cache"]
    assert list(state.submodules(module)) == ["child"]
    assert state.non_persistent_buffers(module) == {"cache"}
    assert state.recomputed_attributes(module) - {None} == {"weight"}


@pytest.mark.slow  # the public setter imports the compiler
def test_flags_are_set_and_put_back(compat, monkeypatch):
    flags = compat("backend_flags")

    def settings():
        return (
            torch.backends.cudnn.deterministic,
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )

    before = settings()
    with flags.deterministic_cudnn(), flags.deterministic_algorithms():
        assert settings() == (True, True, True)
    assert settings() == before

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    flags.set_cudnn_benchmark(False)
    assert not torch.backends.cudnn.benchmark


def test_memory_statistics_are_answered(compat, monkeypatch):
    state = compat("device_state")
    name = "memory_stats_as_nested_dict"
    for table in (state._ALLOCATOR_FUNCTIONS, state._ACCELERATOR_FUNCTIONS):  # to be put back
        monkeypatch.setattr(torch._C, table[name], pytest.fail, raising=False)
    monkeypatch.setattr(torch._C, state._ACCELERATOR_IS_READY, pytest.fail, raising=False)
    for owner in (torch.cuda, torch.cuda.memory):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    monkeypatch.setattr(torch.cuda.memory, "is_initialized", lambda: True)

    state.replace_allocator_function(name, lambda n: {"allocated_bytes": {"all": {"peak": 7 + n}}})
    assert (torch.cuda.max_memory_allocated(0), torch.cuda.max_memory_allocated("cuda:1")) == (7, 8)
    assert compat.is_private or state.synchronize is torch.cuda.synchronize


def test_parameters_are_named_or_left_to_their_positions(compat):
    parameters = compat("operator_schemas").parameters(torch.ops.aten.index_select.default)
    named = [("self", True), ("dim", False), ("index", True)]
    assert [entry[:2] for entry in parameters] == (named if compat.is_private else [])


def test_backward_nodes_are_known_or_never_named(compat):
    graph = compat("backward_graph")
    y = torch.ones(3, requires_grad=True) * 2
    seen = [graph.newest_node_number(), graph.node_number(y.grad_fn)]
    seen.append(graph.gradient_shape(y.grad_fn, 0))
    y.grad_fn.register_prehook(lambda _: seen.append(graph.current_node()))
    y.sum().backward()

    if compat.is_private:
        assert seen[0] == seen[1] >= 0 and seen[3] is y.grad_fn and graph.ENGINE_CODE
        assert seen[2] == (3,) or torch_is_older((2, 11))
    else:
        assert seen == [None] * 4 and graph.ENGINE_CODE is None


@pytest.mark.parametrize("compat", ["public"], indirect=True)
def test_launches_are_intercepted_through_tritons_own_export(compat):
    class Kernel:
        def __getitem__(self, grid):
            return lambda value: (grid, value)

    def doubling(kernel, launch, args, kwargs):
        return launch(2 * args[0])

    triton = types.SimpleNamespace(KernelInterface=Kernel)
    assert compat("tracing").intercept_launches(doubling, triton)
    assert Kernel()["grid"](4) == ("grid", 8)


def release_with_only(names, folder):
    """The variables under which a script's process finds no other private name."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(f"""
from inbounds._compat import probe
private, names = probe.private, {names!r}
probe.private = lambda name, fallback=None: private(name) if name in names else fallback
""")
    return {"PYTHONPATH": os.pathsep.join([str(folder), os.environ["PYTHONPATH"]])}


@pytest.mark.slow
def test_a_bug_is_still_found_with_the_dispatch_mode_alone(diagnosis, tmp_path):
    env = release_with_only(["torch.utils._python_dispatch:TorchDispatchMode"], tmp_path / "site")
    source = """
import torch
model, rows = torch.nn.Sequential(torch.nn.Embedding(3, 2)), torch.tensor([1, 3])
model(rows[:1]).sum().backward()
model(rows)
"""
    report = diagnosis(source, env=env)
    finding = report.finding
    assert finding and (finding.tensor.label, finding.value) == ("`rows`", "3"), report
    assert finding.tensor.role == "argument 2" and "`model.0.weight` is (3, 2)" in finding.remedy


@pytest.mark.slow
def test_without_a_dispatch_mode_nothing_is_called_clear(diagnosis, tmp_path):
    report = diagnosis("import torch\ntorch.ones(1)", env=release_with_only([], tmp_path / "site"))
    assert str(report).startswith("NOTHING CHECKED"), report
    details = {check.detail for check in report.checks}
    assert details == {"operators cannot be watched in this version of PyTorch"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("triton", "title"),
    [("def jit(function): ...", "NOTHING CHECKED"), ("URL = 'a server'", "NOTHING FOUND")],
    ids=["a Triton that cannot be watched", "a module of the same name"],
)
def test_unseen_triton_launches_are_not_called_clear(diagnosis, tmp_path, triton, title):
    (tmp_path / "triton.py").write_text(triton)
    report = diagnosis("import torch, triton\ntorch.ones(1)", skip=["drift"])
    assert str(report).startswith(title), report
