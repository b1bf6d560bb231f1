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


@pytest.mark.parametrize(
    ("target", "first"),
    [(["train.py"], "DCNv4"), (["-m", "train"], "inbounds"), (["-mtrain"], "inbounds")],
)
def test_arguments_and_the_exit_code_pass_through(tmp_path, target, first):
    source = f"""
import sys
assert "torch" not in sys.modules and sys.argv[1:] == ["--deterministic", "-m", "-ma b; $(c)"]
import {first}, torch
assert __name__ == "__main__" and is_patched() and not torch.are_deterministic_algorithms_enabled()
sys.exit(7)
"""
    if first == "DCNv4":  # the real one cannot be imported without a GPU
        source = source.replace(
            "import DCNv4", "sys.path[:] = filter(without, sys.path)\nimport DCNv4"
        )
        source = "import os\nwithout = lambda p: not os.path.isdir(p + '/DCNv4')" + source
    code, log = run(tmp_path, source, *RUN, *target, "--deterministic", "-m", "-ma b; $(c)")
    assert code == 7 and "--deterministic goes to the script" in log, log


def test_flags_reach_spawned_children_and_another_sitecustomize_still_runs(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("THEIRS = True")
    source = """
import os, sitecustomize, torch
def check(rank):
    assert is_patched() and torch.are_deterministic_algorithms_enabled() and sitecustomize.THEIRS
    assert torch.backends.cudnn.deterministic and os.environ["CUBLAS_WORKSPACE_CONFIG"]
    print("checked", rank)
if __name__ == "__main__":
    torch.multiprocessing.spawn(check)
"""
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(tmp_path / "site")])
    code, log = run(tmp_path, source, *RUN, "--deterministic", "train.py", PYTHONPATH=path)
    assert code == 0 and "checked 0" in log, log


def test_distributed_data_parallel_under_torchrun(tmp_path):
    source = """
import torch, torch.distributed as dist
from inbounds.patching import routes
from tests.patching.network import Network, gradients
routes.is_ours = lambda *tensors: True
routes.upstream.clear()  # so that nothing can fall back
assert is_patched()
dist.init_process_group("gloo")
torch.manual_seed(0)
model, x = Network().double(), torch.randn(2, 1, 3, 6, 6).double()
expected = gradients(model, x[:, 0])[1:]
parallel = torch.nn.parallel.DistributedDataParallel(model)
parallel(x[dist.get_rank()]).square().mean().backward()
torch.testing.assert_close([parameter.grad for parameter in model.parameters()], expected)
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
