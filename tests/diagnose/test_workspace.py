"""The overlay: a program sees its own changes as it would without, and the user sees none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from inbounds import ArgumentError
from inbounds._base import processes, systems
from inbounds._base.workspace import folder
from tests.diagnose.snapshots import finished_experiment, snapshot

# Ends each program, so that what it sees can be compared.
SHOW = """
import os
for parent, folders, files in sorted(os.walk(".")):
    for path in sorted(os.path.join(parent, name) for name in folders + files):
        is_link, mode = os.path.islink(path), oct(os.lstat(path).st_mode)
        print(path, mode, os.readlink(path) if is_link else "")
        print(is_link or os.path.isdir(path) or open(path, "rb").read())
"""
PROGRAMS = {
    "writing": """
open("train.log", "a").write("epoch 91\\n"); open("best.pt", "w").write("worse")
open("latest/metrics.csv", "r+").write("STEP"); os.truncate("train.log", 12)
os.makedirs("runs/new/deep"); Path("runs/new/deep/x").write_text("x"); os.chmod("best.pt", 0o600)
""",
    "moving": """
Path("tmp").write_text("new"); os.replace("tmp", "best.pt"); os.rename("runs", "archive")
open("archive/old/metrics.csv", "a").write("1,2"); os.link("train.log", "second.log")
os.remove("latest"); os.symlink("archive/old", "latest"); shutil.copy2("train.log", "latest")
""",
    "deleting": """
shutil.rmtree("runs"); os.remove("best.pt"); os.mkdir("runs"); print(os.path.exists("latest"))
""",
    "refusals": """
for action in (lambda: os.mkdir("runs"), lambda: os.rmdir("runs"), lambda: open("best.pt", "x"),
               lambda: open("none/x", "w"), lambda: os.remove("none"), lambda: open("best.pt/x")):
    try: action()
    except OSError as error: print(type(error).__name__, error.filename)
""",
    "a new working directory": """
top = os.getcwd(); os.mkdir("out"); os.chdir("out"); open("../train.log", "w"); open("x", "w")
print(os.path.relpath(os.getcwd(), top), Path("x").resolve().relative_to(top)); os.chdir("..")
""",
    "other programs": """
os.system("rm -r runs; echo more >> train.log; sed -i s/best/last/ best.pt; cp best.pt b; mv b c")
subprocess.run(["/bin/sh", "-c", "echo gone > best.pt"], env={})
""",
    "a database, a mapping and a socket": """
import mmap, socket, sqlite3
with sqlite3.connect("log.db") as base: base.execute("create table t (x)")
print(sqlite3.connect("log.db").execute("select name from sqlite_master").fetchall())
os.remove("log.db")
with open("best.pt", "r+b") as file: mmap.mmap(file.fileno(), 0)[:3] = b"THE"
server = socket.socket(socket.AF_UNIX); server.bind("door"); server.listen()
socket.socket(socket.AF_UNIX).connect("door"); os.remove("door")
""",
    "a library that it compiles": """
import ctypes
os.mkdir("build"); Path("build/a.c").write_text("int seven(void) { return 7; }")
os.system("cc -shared -fPIC build/a.c -o build/a.so")
print(ctypes.CDLL("build/a.so").seven()); shutil.rmtree("build")
""",
}
IMPORTS = "import os, shutil, subprocess\nfrom pathlib import Path\n"


@pytest.fixture
def experiment(tmp_path, monkeypatch, built_once):
    (path := tmp_path / "an experiment").mkdir()
    finished_experiment(path)
    monkeypatch.chdir(path)
    return path


def run_in(workspace, source):
    with workspace.run({}) as variables:
        return processes.run([sys.executable, "-c", IMPORTS + source], env=variables).log


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_run_sees_what_a_real_run_would_and_changes_nothing(experiment, tmp_path, name):
    source, before = PROGRAMS[name] + SHOW, snapshot(experiment)
    copy = shutil.copytree(experiment, tmp_path / "copy", symlinks=True)
    real = processes.run([sys.executable, "-c", IMPORTS + source], cwd=copy)
    assert real.returncode == 0, real.log

    with folder.opened() as workspace:
        assert [run_in(workspace, source) for _ in range(2)] == [real.log] * 2
    assert snapshot(experiment) == before and not workspace.folder.exists()


def test_a_data_set_is_read_where_it_lies(experiment):
    with open("data.bin", "wb") as file:
        file.truncate(2 << 30)
    source = """
import numpy
open("beside", "w"); os.rename("data.bin", "moved.bin"); open("moved.bin", "rb").read(1)
numpy.memmap("moved.bin")[0] = 1
print(os.stat("moved.bin").st_ino)
"""
    with folder.opened() as workspace:
        assert run_in(workspace, source) == f"{os.stat('data.bin').st_ino}\n"
    with open("data.bin", "rb") as file:
        assert file.read(1) == b"\0"


def test_a_huge_file_that_is_opened_for_writing_is_not_copied(experiment):
    with open("data.db", "wb") as file:
        file.truncate(2 << 30)
    source = """
file = open("data.db", "r+b", buffering=0); print(file.read(1))
try: file.write(b"x")
except OSError: print("refused")
else: print("written to a clone")
"""
    with folder.opened() as workspace:
        log = run_in(workspace, source)
    assert "\\x00" in log and ("clone" in log or ("refused" in log and "--writable" in log)), log
    with open("data.db", "rb") as file:
        assert file.read(2) == b"\0\0"


def test_a_write_that_goes_around_libc_is_refused_or_the_notice_says_otherwise(experiment):
    number = {"x86_64": 263, "aarch64": 35}[os.uname().machine]  # unlinkat
    with folder.opened() as workspace:
        run_in(
            workspace, f"import ctypes; ctypes.CDLL(None).syscall({number}, -100, b'best.pt', 0)"
        )
        assert Path("best.pt").exists() or "statically linked" in workspace.notice()


def test_compiled_kernels_are_kept_from_run_to_run_but_not_afterwards(
    experiment, tmp_path, monkeypatch
):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(cache := tmp_path / "cache"))
    source = f"""
os.makedirs(build := Path({str(cache)!r}, "mine"), exist_ok=True); print(os.listdir(build))
(build / "mine.so").touch(); (build / "lock").touch()
"""
    with folder.opened() as workspace:
        assert [run_in(workspace, source) for _ in range(3)] == ["[]\n", *["['mine.so']\n"] * 2]
    assert not cache.exists()


def test_safetensors_saves_into_the_overlay(experiment):
    pytest.importorskip("safetensors")
    before = snapshot(experiment)
    source = """
import numpy, safetensors.numpy as files
for name in ("best.pt", "runs/old/new"):
    files.save_file({"x": numpy.ones(1)}, name); print(files.load_file(name)["x"])
"""
    with folder.opened() as workspace:
        assert run_in(workspace, source) == "[1.]\n[1.]\n"
    assert snapshot(experiment) == before


def test_only_a_writable_path_is_really_changed(experiment):
    with folder.opened(["runs"]) as workspace:
        run_in(workspace, "open('latest/new', 'w'); os.remove('best.pt')")
        assert str(experiment / "runs") in workspace.notice() and "network" in workspace.notice()
    assert Path("runs/old/new").exists() and Path("best.pt").exists()


def test_a_library_still_finds_its_neighbours(experiment):
    """The dynamic linker takes the folders to search from whoever calls it."""
    Path("lib").mkdir()
    Path("inner.c").write_text("int x;")
    Path("outer.c").write_text(
        '#include <dlfcn.h>\nint found(void) { return dlopen("inner.so", RTLD_NOW) != 0; }'
    )
    compiling = ["cc", "-shared", "-fPIC", "-o"]
    subprocess.run([*compiling, "lib/inner.so", "inner.c"], check=True)
    subprocess.run(
        [*compiling, "outer.so", "outer.c", "-ldl", "-Wl,-rpath,$ORIGIN/lib"], check=True
    )
    with folder.opened() as workspace:
        assert run_in(workspace, "import ctypes; print(ctypes.CDLL('./outer.so').found())") == "1\n"


def test_nothing_of_a_run_outlives_it(experiment):
    source = """
from multiprocessing import shared_memory
daemon = subprocess.Popen(["sleep", "600"], start_new_session=True, env={})
print(daemon.pid, shared_memory.SharedMemory(create=True, size=8).name, flush=True)
os.killpg(0, 9)
"""
    with folder.opened() as workspace:
        pid, memory = run_in(workspace, source).split()
        assert not systems.is_running(int(pid)) and not Path("/dev/shm", memory).exists()


def test_without_a_compiler_writes_are_refused_and_the_notice_says_so(tmp_path, monkeypatch):
    before = finished_experiment(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", "no-such-compiler")
    with folder.opened() as workspace:
        assert "no-such-compiler" in workspace.notice() and "refused" in workspace.notice()
        for source in ("open('best.pt', 'w')", "shutil.rmtree('runs')", "os.rename('runs', 'x')"):
            assert "`--writable`" in run_in(workspace, source)
        assert run_in(workspace, "print(open('train.log').read())") == "epoch 90\n\n"
    assert snapshot(tmp_path) == before


def test_runs_cannot_be_nested(monkeypatch):
    monkeypatch.setenv("INBOUNDS_WORKSPACE", "elsewhere")
    with pytest.raises(ArgumentError, match="nested"), folder.opened():
        pass
