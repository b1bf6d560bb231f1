"""The switch among other users of Python's import system, and its stand-in modules."""

import importlib
import importlib.util
import sys

import pytest

import inbounds
from inbounds._base.imports import when_imported
from inbounds.patching.rows import FunctionRoute, ModuleRoute


@pytest.fixture(autouse=True)
def own_meta_path(monkeypatch, packages):
    inbounds.patch().undo()  # whatever the first call imports may add finders
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))


@pytest.fixture
def library(packages, table):
    packages("library.py", "def name(): return 'theirs'")
    table(FunctionRoute("name", "library:name", ours=lambda: "ours"))


@pytest.mark.parametrize("in_place", [False, True])
def test_undo_works_after_the_finders_were_restored(in_place):
    saved, patch = list(sys.meta_path), inbounds.patch()
    importlib.import_module("DCNv4")
    if in_place:
        sys.meta_path[:] = saved
    else:
        sys.meta_path = list(saved)
    patch.undo()
    assert patch.patched == () and sys.meta_path == saved and "DCNv4" not in sys.modules


def test_finders_that_come_back_after_undo_do_nothing(packages):
    packages("ash/grid.py", "class SparseDenseGrid:\n    def query(self, x): return 'theirs'")
    with inbounds.patch():
        saved = list(sys.meta_path)
    sys.meta_path[:] = saved
    assert importlib.util.find_spec("DCNv4") is None
    assert importlib.import_module("ash.grid").SparseDenseGrid().query(0) == "theirs"


class WithoutFindSpec:
    def find_module(self, name, path=None):
        return None


class WithoutDefaults:
    def find_spec(self, name, path, target):
        return None


class Wrapping:
    def __init__(self, finder):
        self.find_spec = finder.find_spec


@pytest.mark.parametrize("finder", [WithoutFindSpec(), WithoutDefaults()])
def test_an_unusual_finder_breaks_no_import(packages, finder):
    packages("ash/__init__.py", "")
    packages("ash/grid.py", "class SparseDenseGrid:\n    def query(self, x): pass")
    sys.meta_path.insert(0, finder)
    with inbounds.patch() as patch:
        assert importlib.import_module("DCNv4").DCNv4 is inbounds.DCNv4
        importlib.import_module("ash.grid")
        assert patch.patched[-2:] == ("ash.SparseDenseGrid.query", "DCNv4 (stand-in)")


def test_a_finder_of_ours_still_works_inside_a_wrapper(library):
    with inbounds.patch():
        sys.meta_path[0] = Wrapping(sys.meta_path[0])
        assert importlib.import_module("library").name() == "ours"


@pytest.mark.parametrize("imported_first", [False, True])
@pytest.mark.parametrize("reload", [False, True])
def test_a_library_that_is_loaded_again_is_routed_again(library, imported_first, reload):
    if imported_first:
        importlib.import_module("library")
    with inbounds.patch() as patch:
        old = importlib.import_module("library").name
        if reload:
            importlib.reload(sys.modules["library"])
        else:
            del sys.modules["library"]
        new = importlib.import_module("library").name
        assert new is not old and (old(), new()) == ("ours", "ours")
        assert patch.patched == ("library.name",)
    assert (old(), new(), sys.modules["library"].name()) == ("theirs",) * 3


def test_an_import_that_began_before_undo_is_not_routed_after_it(library):
    with inbounds.patch():
        spec = importlib.util.find_spec("library")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert module.name() == "theirs"


def test_a_hook_acts_at_once_on_a_module_that_is_there():
    seen, finders = [], list(sys.meta_path)
    when_imported("sys", seen.append)
    assert seen == [sys] and sys.meta_path == finders


def test_a_stand_in_for_an_extension_of_a_real_package(packages, table):
    packages("library/__init__.py", "REAL = True")
    table(ModuleRoute("extension", "library._C", modules={"library._C": {"forward": len}}))
    with inbounds.patch() as patch:
        import library
        from library import _C

        assert library.REAL and _C.forward is len and not hasattr(_C, "backward")
        assert patch.patched == ("library._C (stand-in)",)
    with pytest.raises(ImportError):
        from library import _C
