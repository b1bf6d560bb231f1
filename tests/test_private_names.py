"""Private names of other libraries are used in `_compat` alone, and the package works without."""

import ast
import re

import pytest

from inbounds._compat import probe
from inbounds.diagnose import isolate
from tests.support import SCRIPTS, SOURCES, recent_torch

# Underscores that their libraries document, or that are Python's own.
ALLOWED = {"_replace", "_fields", "_asdict", "_getframe", "_current_frames", "_exit", "_target"}


def is_private(name):
    return re.fullmatch(r"_[^_].*", name) is not None


def foreign_private_names(source):
    """Those that the code imports, or takes from anything but its own classes and their bases."""
    nodes = list(ast.walk(ast.parse(source)))
    members = [member for node in nodes if isinstance(node, ast.ClassDef) for member in node.body]
    defined = {member.name for member in members if isinstance(member, ast.FunctionDef)}
    defined |= {member.target.id for member in members if isinstance(member, ast.AnnAssign)}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for path in (start + alias.name for alias in node.names):
                if not path.startswith("inbounds") and any(map(is_private, path.split("."))):
                    yield path
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            is_own = ast.unparse(node.value) in ("self", "cls", "super()")
            if not is_own and node.attr not in ALLOWED | defined:
                yield ast.unparse(node)


def test_the_search_finds_each_kind():
    source = "import torch._dynamo\nfrom torch import _C\nx._version\nself._own\nx.__name__"
    assert sorted(foreign_private_names(source)) == ["torch._C", "torch._dynamo", "x._version"]


def test_only_compat_uses_them():
    outside = [path for path in SOURCES if "_compat" not in path.parts]
    found = {path.name: [*foreign_private_names(path.read_text())] for path in outside}
    assert {name: uses for name, uses in found.items() if uses} == {}


@recent_torch
def test_each_that_was_looked_up_exists_in_a_supported_torch():
    missing = [name for name, exists in probe.found.items() if not exists]
    assert len(probe.found) > 10
    assert set(missing) <= {"torch._C:_cuda_getDevice"}  # which a build for the CPU lacks


@pytest.mark.slow
@pytest.mark.parametrize(
    "kept", [(), ("torch.utils._python_dispatch:TorchDispatchMode",)], ids=["none", "plans"]
)
@pytest.mark.triton
def test_the_operators_work_when_they_are_gone(kept):
    outcome = isolate(SCRIPTS / "no_private_names.py", *kept)
    assert outcome.kind == "clean" and "agree" in outcome.log, outcome.log
