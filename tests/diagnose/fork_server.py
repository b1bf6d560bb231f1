"""A quicker `processes.spawn`: fork each run from a process that has already imported torch.

A diagnosis makes up to a dozen runs, and in these tests importing torch is nearly all of each. The
tests of the command, of `isolate` and of the trial start their processes in the ordinary way.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from multiprocessing.reduction import send_handle

from inbounds._base import processes
from inbounds._base.workspace.janitor import VARIABLE

READ_LATE = ("CUDA_LAUNCH_BLOCKING", "TORCHDYNAMO_DISABLE", VARIABLE)
# For scripts with an optimizer, a custom operator or `torch.compile`, which import Dynamo.
WITH_DYNAMO = {"PRELOAD_DYNAMO": "1"}

# Text and not a file, because a frame in a file under `tests` would count as the user's code.
SERVER = """
import ctypes, gc, os, sys
sys.path.remove("")
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
import inbounds.diagnose.probe.boot, inbounds.diagnose.probe.main
from inbounds._base import child
from inbounds._base.workspace import inside
if "PRELOAD_DYNAMO" in os.environ:
    import torch._dynamo
gc.freeze()  # or each run ends by walking through all of torch

connection = Connection(int(sys.argv[1]))
while request := connection.recv():
    output = recv_handle(connection)
    if (pid := os.fork()) == 0:
        break
    os.close(output)
    connection.send(pid)
    connection.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
else:
    os._exit(0)

os.setsid()
os.dup2(output, 1)
os.dup2(output, 2)
os.close(output)
connection.close()
sys.orig_argv, variables, cwd = request
os.chdir(cwd)
os.environ.update(variables)
if not variables:
    sys.exit(child.main(*sys.orig_argv[3:]))
ctypes.CDLL(None).inbounds_begin_overlay()
inside.protect()
inside.call_at_start()
child._run(sys.orig_argv[1:])
"""


class ForkServers:
    """One for each environment, since some variables are read only when a process starts.

    None of them sees a GPU, because CUDA does not survive a fork.
    """

    def __init__(self):
        self.servers = {}
        self.spawn_afresh = processes.spawn

    def spawn(self, argv, env, cwd, output):
        env = {**env, "CUDA_VISIBLE_DEVICES": "", "PYTEST_CURRENT_TEST": ""}
        is_isolated = str(processes.CHILD) in argv
        if not is_isolated and not (argv[0] == sys.executable and argv[1].endswith(".py")):
            return self.spawn_afresh(argv, env, cwd, output)

        late = {name: env.pop(name) for name in READ_LATE if VARIABLE in env and name in env}
        key = frozenset(env.items())
        if key not in self.servers:
            self.servers[key] = start_server(env)

        server, connection = self.servers[key]
        connection.send((list(argv), late, cwd or os.getcwd()))
        send_handle(connection, output, server.pid)
        return Forked(connection)

    def close(self):
        for server, connection in self.servers.values():
            connection.send(None)
            server.wait()
            connection.close()


def start_server(env):
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-u", "-c", SERVER, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            env=env,
            pass_fds=[theirs.fileno()],
        )
    return server, ours


class Forked:
    """As much of `subprocess.Popen` as `processes` uses."""

    def __init__(self, connection):
        self.connection = connection
        self.pid = connection.recv()
        self.returncode = None

    def wait(self, timeout=None):
        if self.returncode is None:
            if not self.connection.poll(timeout):
                raise subprocess.TimeoutExpired(processes.CHILD, timeout)
            self.returncode = self.connection.recv()
        return self.returncode

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def kill(self):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
