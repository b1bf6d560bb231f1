"""Drift in a raw kernel. It cannot be repeated on the spot, so two runs are compared instead."""

import ctypes
import hashlib
from typing import Any

import torch
from torch import Tensor

from inbounds.diagnose import gpu
from inbounds.diagnose.detectors.raw import ROLE
from inbounds.diagnose.probe import places
from inbounds.diagnose.probe.calls import RAW, fits, flat
from inbounds.diagnose.probe.journal import Journal
from inbounds.diagnose.probe.names import Names, running_frames
from inbounds.diagnose.probe.watcher import UNNAMED, Sparing, Watcher
from inbounds.diagnose.runs import Run, Runner


class Digests(Watcher):
    """Reports the SHA-256 of the tensors whose pointers are out, before and after a gap.

    That is done the 1st, 2nd, 4th, 8th... time that a line opens such a gap.
    """

    def __init__(self, plan: dict[str, Any], journal: Journal) -> None:
        super().__init__(plan, journal)
        self._sparing = Sparing()
        self._due: bool | None = None  # None until this gap's first pointer
        self._before: dict[int, tuple[Tensor, str]] = {}

    def pointer_taken(self, tensor: Tensor) -> Tensor:
        if self._due is None:
            self._due = self._sparing.is_due(places.stack()) and not gpu.capturing()
        if self._due:
            self._call, self._frames = places.here(UNNAMED, RAW), running_frames()
            for reference in self.pointers.values():
                taken = reference()
                if taken is None or id(taken) in self._before:
                    continue
                if gpu.holds(taken) and fits([taken]):
                    self._before[id(taken)] = (taken, _digest(taken))
        return tensor

    def gap_closed(self) -> None:
        before = [digest for _, digest in self._before.values()]
        for number, (tensor, digest) in enumerate(self._before.values()):
            if (after := _digest(tensor)) != digest:
                self.journal.emit(
                    "launch", key=(self.key, number), before=before, after=after,
                    tensor=Names(self._frames).describe(tensor, ROLE), call=self._call,
                )  # fmt: skip
        self._due, self._before, self._frames = None, {}, []


def _digest(tensor: Tensor) -> str:
    copy = flat(tensor).view(torch.uint8).cpu().untyped_storage()
    return hashlib.sha256(ctypes.string_at(copy.data_ptr(), copy.nbytes())).hexdigest()


def compare(runner: Runner, run: Run) -> dict[str, Any]:
    """The first launch that turned the same bytes into other bytes in a second run."""
    if "launch" not in run.events:
        return {}
    again = runner.watch("compare raw launches with the last run's", Digests)
    seen = {(event["key"], event["before"]): event for event in again.events.get("launch", ())}
    for event in run.events["launch"]:
        other = seen.get((event["key"], event["before"]))
        if other and other["after"] != event["after"]:
            return event
    return {}
