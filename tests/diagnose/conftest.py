import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

from inbounds._base import processes
from inbounds._base.targets import Target
from inbounds._base.workspace import folder
from inbounds.diagnose import diagnose
from inbounds.diagnose.driver.runs import Limits, Runner
from tests.diagnose.fork_server import ForkServers

SIMULATED = Path(__file__).with_name("simulated")


@pytest.fixture(scope="session")
def host_driver(tmp_path_factory):
    """A folder with a `libcuda.so.1` that maps host memory."""
    driver = tmp_path_factory.mktemp("driver")
    source = SIMULATED / "host_driver.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", driver / "libcuda.so.1"], check=True)
    return driver


@pytest.fixture(scope="session")
def simulated_gpu(host_driver):
    """The variables under which a script's faults are those of `simulated/device.cpp`."""
    includes = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
    (library,) = cpp_extension.library_paths()
    compiling = ["-std=c++20", "-shared", "-fPIC", *(f"-I{path}" for path in includes)]
    compiling.append(f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}")
    linking = [f"-L{library}", f"-Wl,-rpath,{library}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    source, output = SIMULATED / "device.cpp", host_driver / "device.so"
    subprocess.run(["c++", *compiling, source, *linking, "-o", output], check=True)

    path = os.pathsep.join([str(SIMULATED), str(host_driver), os.environ["PYTHONPATH"]])
    return {"PYTHONPATH": path, "LD_LIBRARY_PATH": host_driver, "TRITON_INTERPRET": "1"}


@pytest.fixture(scope="package")
def fork_servers():
    servers = ForkServers()
    yield servers
    servers.close()


@pytest.fixture(scope="session")
def overlay(tmp_path_factory):
    return folder.build_overlay(tmp_path_factory.mktemp("overlay"))


@pytest.fixture
def built_once(monkeypatch, overlay):
    monkeypatch.setattr(folder, "build_overlay", lambda _: overlay)


@pytest.fixture
def script(tmp_path, monkeypatch, fork_servers, built_once):
    """Saves source text as a script, whose runs see no GPU and need not import torch again."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(processes, "spawn", fork_servers.spawn)

    def save(source):
        path = tmp_path / "script.py"
        path.write_text(source.lstrip("\n"))
        return path

    return save


@pytest.fixture
def diagnosis(script):
    """Diagnoses some source text."""

    def diagnose_source(source, *args, **options):
        return diagnose(script(source), *args, progress=None, **options)

    return diagnose_source


@pytest.fixture
def runner(script):
    """Makes a `Runner` for some source text."""
    with folder.opened() as workspace:

        def for_source(source, env=None):
            target = Target.script(script(source))
            return Runner(target, Limits(20, None, 600), env or {}, lambda _: None, workspace)

        yield for_source
