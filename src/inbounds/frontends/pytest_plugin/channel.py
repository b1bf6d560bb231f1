"""The folder through which the controller and its worker talk."""

import json
import pickle
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

VARIABLE = "INBOUNDS_PYTEST"  # names the folder, in a worker


class Message(NamedTuple):
    kind: str  # "start", "report", "finish" or "refusal"
    content: Any  # a test's id, a serialised report, or text


def how_to_diagnose(config: Any, test: str) -> str:
    name = shlex.quote(config.cwd_relative_nodeid(test))
    return f"To name the tensor, run: inbounds diagnose -m pytest {name}"


def write_tests(folder: Path, ids: Sequence[str]) -> None:
    (folder / "tests").write_text(json.dumps(ids), encoding="utf-8")
    (folder / "messages").mkdir()


def read_tests(folder: Path) -> list[str]:
    return json.loads((folder / "tests").read_bytes())


class Channel:
    """A numbered file for each message, which appears whole."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "messages"
        self._count = 0

    def send(self, kind: str, content: Any) -> None:
        (draft := self._folder / "draft").write_bytes(pickle.dumps(Message(kind, content)))
        draft.rename(self._folder / str(self._count))
        self._count += 1

    def receive(self) -> Iterator[Message]:
        """Those that have come since the last call."""
        while (file := self._folder / str(self._count)).exists():
            self._count += 1
            yield pickle.loads(file.read_bytes())
            file.unlink()
