"""Know when a CUDA graph is being captured, and show each replay as a call."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from inbounds.diagnose.probe.calls import Call

CUDA_GRAPH = "CUDA graph"  # the `kind` of a replay, whose one argument is the graph

_listeners: list[Callable[[bool], object]] = []
_under_way = False
_recording: Any = None


def under_way() -> bool:
    """Whether a capture is, from just before it begins until it has ended."""
    return _under_way


def recording() -> Any:
    """The graph into which the script's calls go now, or None."""
    return _recording


def on_capture(listener: Callable[[bool], object]) -> None:
    """Tell this function whenever `under_way` changes."""
    _follow_captures()
    _listeners.append(listener)


def watch(on_call: Callable[[Call], Any]) -> None:
    """For the rest of this process's life."""
    _follow_captures()
    replay = torch.cuda.CUDAGraph.replay

    @functools.wraps(replay)
    def watched(graph: Any) -> Any:
        call = Call("CUDAGraph.replay", CUDA_GRAPH, replay, (graph,), {}, parameters=("self",))
        return on_call(call)

    torch.cuda.CUDAGraph.replay = watched  # type: ignore[assignment]


@functools.cache
def _follow_captures() -> None:
    begin, end = torch.cuda.CUDAGraph.capture_begin, torch.cuda.CUDAGraph.capture_end

    @functools.wraps(begin)
    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
        global _recording
        _announce(True)
        try:
            begin(graph, *args, **kwargs)
        except BaseException:
            _announce(False)
            raise
        _recording = graph

    @functools.wraps(end)
    def capture_end(graph: Any) -> None:
        global _recording
        _recording = None
        try:
            end(graph)
        finally:
            _announce(False)

    torch.cuda.CUDAGraph.capture_begin = capture_begin  # type: ignore[assignment]
    torch.cuda.CUDAGraph.capture_end = capture_end  # type: ignore[assignment]


def _announce(under_way: bool) -> None:
    global _under_way
    _under_way = under_way
    for listener in _listeners:
        listener(under_way)
