"""Record train.py twice for each argument, a list of flaws with commas. One import serves all."""

import multiprocessing
import os
import sys

import torch

from inbounds.repeat import hooks
from tests.repeat import train


def record(folder, flaws):
    os.makedirs(folder)
    hooks.start(folder)
    train.main(flaws)


torch.set_num_threads(1)
torch.optim.SGD([torch.ones(1)])  # which imports much
for flaws in sys.argv[1:]:
    for run in "12":
        arguments = (f"{flaws}/{run}", set(flaws.split(",")))
        process = multiprocessing.get_context("fork").Process(target=record, args=arguments)
        process.start()
        process.join()
        assert process.exitcode == 0
