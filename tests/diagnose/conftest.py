import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
from torch.utils import cpp_extension

from inbounds.diagnose import diagnose

SIMULATED = Path(__file__).with_name("simulated")


@pytest.fixture(scope="session")
def host_driver(tmp_path_factory):
    """A folder with a `libcuda.so.1` that maps host memory."""
    folder = tmp_path_factory.mktemp("driver")
    source = SIMULATED / "host_driver.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture(scope="session")
def simulated_gpu(host_driver):
    """The variables under which a script's faults are those of `simulated/device.cpp`."""
    includes = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
    (library,) = cpp_extension.library_paths()
    subprocess.run(
        [
            "c++", "-std=c++20", "-shared", "-fPIC", *(f"-I{path}" for path in includes),
            SIMULATED / "device.cpp", f"-L{library}", f"-Wl,-rpath,{library}", "-lc10",
            "-ltorch_cpu", "-ltorch_python", "-o", host_driver / "device.so",
        ],
        check=True,
    )  # fmt: skip
    path = os.pathsep.join([str(SIMULATED), str(host_driver), os.environ["PYTHONPATH"]])
    return {"PYTHONPATH": path, "LD_LIBRARY_PATH": host_driver, "TRITON_INTERPRET": "1"}


@pytest.fixture
def diagnosis(tmp_path, monkeypatch):
    """Diagnoses some source text, with no GPU in sight."""
    monkeypatch.chdir(tmp_path)

    def run(source, *args, env=None, **options):
        script = tmp_path / "script.py"
        script.write_text(source.lstrip("\n"))
        env = {"CUDA_VISIBLE_DEVICES": "", **(env or {})}
        return diagnose(script, *args, env=env, progress=None, **options)

    return run
