"""`inbounds run`."""

import os
import subprocess
import sys

import pytest

import inbounds
from inbounds.frontends import cli

RUN = [sys.executable, "-m", "inbounds", "run"]
IS_PATCHED = """
def is_patched():
    import torch
    return "inbounds" in torch.nn.functional.grid_sample.__code__.co_filename
"""


def run(tmp_path, source, *command, **variables):
    (tmp_path / "train.py").write_text(IS_PATCHED + source)
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **variables}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("target", [["train.py"], ["-m", "train"], ["-mtrain"]])
def test_arguments_and_the_exit_code_pass_through(tmp_path, target):
    source = """
import sys
assert "torch" not in sys.modules and sys.argv[1:] == ["--deterministic", "-m", "-ma b; $(c)"]
assert __name__ == "__main__" and "inbounds.patching.startup" in sys.modules
sys.exit(7)
"""
    code, log = run(tmp_path, source, *RUN, *target, "--deterministic", "-m", "-ma b; $(c)")
    assert code == 7 and "--deterministic goes to the script" in log, log


def test_the_environment_is_made_without_torch(tmp_path):
    source = """
import sys
from inbounds.patching.startup import environment
assert environment(True)["INBOUNDS_DETERMINISTIC"] and "torch" not in sys.modules
"""
    code, log = run(tmp_path, source, sys.executable, "train.py")
    assert code == 0, log


@pytest.mark.slow
@pytest.mark.parametrize(
    "first",
    [
        "import torch",
        "import inbounds; inbounds.grid_sample",
        "from inbounds import patch; patch().undo()",
        "import inbounds.patching.switch, inbounds.patching.install.functions",
        "import DCNv4.modules.dcnv4",
        "import pickle; pickle.loads(b'cinbounds.ops.dcnv4.module\\nDCNv4\\n.')",
    ],
)
def test_whatever_is_imported_first_the_switch_comes_on(tmp_path, first):
    source = f"""
import os, sys
# A real DCNv4 cannot be imported without a GPU.
sys.path[:] = [folder for folder in sys.path if not os.path.isdir(folder + "/DCNv4")]
{first}
assert "torch" in sys.modules and is_patched()
import DCNv4, inbounds, torch
assert DCNv4.DCNv4 is inbounds.DCNv4 and not torch.are_deterministic_algorithms_enabled()
assert "torch._dynamo" not in sys.modules and not torch.cuda.is_initialized()
"""
    code, log = run(tmp_path, source, *RUN, "train.py")
    assert code == 0, log


@pytest.mark.slow
def test_flags_reach_spawned_children_and_another_sitecustomize_still_runs(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("THEIRS = True")
    source = """
import os, sitecustomize, torch
def check(rank):
    assert is_patched() and torch.are_deterministic_algorithms_enabled() and sitecustomize.THEIRS
    assert torch.backends.cudnn.deterministic
    print("checked", rank)
if __name__ == "__main__":
    torch.multiprocessing.spawn(check)
"""
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(tmp_path / "site")])
    code, log = run(tmp_path, source, *RUN, "--deterministic", "train.py", PYTHONPATH=path)
    assert code == 0 and "checked 0" in log, log


@pytest.mark.slow
def test_distributed_data_parallel_under_torchrun(tmp_path):
    source = """
import torch, torch.distributed as dist
import inbounds
from inbounds.patching.conditions import on_cuda
from tests.patching.helpers import ON_CPU
from tests.patching.network import Network, gradients
on_cuda.__code__ = ON_CPU
assert is_patched()
patch = inbounds.patch()
dist.init_process_group("gloo")
torch.manual_seed(0)
model, x = Network().double(), torch.randn(2, 1, 3, 6, 6).double()
expected = gradients(model, x[:, 0])[1:]
parallel = torch.nn.parallel.DistributedDataParallel(model)
parallel(x[dist.get_rank()]).square().mean().backward()
torch.testing.assert_close([parameter.grad for parameter in model.parameters()], expected)
assert +patch.calls == {"grid_sample": 2, "deform_conv2d": 2}
print(f"rank {dist.get_rank()} agrees")
dist.destroy_process_group()
"""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr"]
    code, log = run(
        tmp_path, source, *torchrun, "127.0.0.1", "--nproc-per-node=2", *RUN[1:], "train.py"
    )
    assert code == 0 and "rank 0 agrees" in log and "rank 1 agrees" in log, log


def test_a_missing_script_is_named(tmp_path):
    code, log = run(tmp_path, "", *RUN, "missing.py")
    assert code == 2 and "missing.py" in log


def test_the_version_is_the_packages(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["--version"])
    assert capsys.readouterr().out == f"inbounds {inbounds.__version__}\n"


def test_a_deterministic_run_ends_without_a_word(tmp_path):
    source = "import sys, torch, inbounds.patching.startup\nsys.kept = inbounds.patching.startup"
    assert run(tmp_path, source, *RUN, "--deterministic", "train.py") == (0, "")
