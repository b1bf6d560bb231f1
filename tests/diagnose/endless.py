"""A script that never ends and starts other processes, and a way to see that they are gone."""

import time
from pathlib import Path

FOREVER = """
import itertools, os, subprocess, sys, numpy, torch
apart = subprocess.Popen(["sleep", "600"], start_new_session=True)
class Noise(torch.utils.data.IterableDataset):
    def __iter__(self):
        open(sys.argv[1], "a").write(f"{os.getppid()} {os.getpid()} {apart.pid} ")
        return (torch.randn(3) for _ in itertools.count())
model = torch.nn.Linear(3, 1)
optimizer = torch.optim.Adam(model.parameters())
for x in torch.utils.data.DataLoader(Noise(), batch_size=2, num_workers=1):
    model(x * numpy.random.rand()).sum().backward()
    optimizer.step()
"""


def alive(pids):
    def is_running(pid):
        status = Path(f"/proc/{pid}/stat")
        return status.exists() and status.read_text().rpartition(")")[2].split()[0] not in "ZX"

    for _ in range(50):  # a killed process takes a moment to go
        if not (left := [pid for pid in pids.read_text().split() if is_running(pid)]):
            break
        time.sleep(0.1)
    return left
