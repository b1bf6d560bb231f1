"""The pytest that really runs the tests. It leaves as soon as one of them has faulted."""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from inbounds._compat import backend_flags
from inbounds.diagnose.probe import gpu
from inbounds.diagnose.probe.fences import Fences
from inbounds.diagnose.probe.guard import GuardUnavailable
from inbounds.frontends.pytest_plugin.channel import Channel, how_to_diagnose, read_tests

_WHERE = {"after": "past the end", "before": "before the start"}


class Worker:
    def __init__(self, config: Any, folder: Path) -> None:
        self._config = config
        self._channel = Channel(folder)
        self._wanted = read_tests(folder)
        self._side = config.known_args_namespace.inbounds_side
        self._fault = ""
        try:
            self._fences = Fences(self._side)
        except GuardUnavailable as error:
            self._leave("refusal", str(error))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Generator[None, Any, Any]:
        """Run just what the controller has left, whatever other plug-ins would choose."""
        collected = list(items)
        result = yield
        by_id = {item.nodeid: item for item in (*collected, *items)}
        items[:] = [by_id[name] for name in self._wanted if name in by_id]
        if fault := gpu.fault():
            self._leave("refusal", f"CUDA faulted while the tests were being imported: {fault}.")
        return result

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        backend_flags.set_cudnn_benchmark(False)  # its search needs the caching allocator
        self._channel.send("start", nodeid)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any) -> Generator[None, Any, Any]:
        """Wait for the GPU after each phase. Not even an expected failure excuses a fault."""
        report = yield
        if not self._fault and (fault := gpu.fault()):
            self._fault = fault
            vars(report).pop("wasxfail", None)
            earlier = f"{report.longreprtext}\n\n" if report.failed else ""
            report.outcome, report.longrepr = "failed", self._explanation(item) + "\n\n" + earlier
        return report

    def pytest_runtest_logreport(self, report: Any) -> None:
        hook, config = self._config.hook, self._config
        self._channel.send(
            "report", hook.pytest_report_to_serializable(config=config, report=report)
        )
        if self._fault:
            self._leave("finish", report.nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._channel.send("finish", nodeid)

    def _explanation(self, item: Any) -> str:
        cause = ""
        if "illegal" in self._fault:
            cause = f" A kernel may have gone {_WHERE[self._side]} of a tensor."
        advice = how_to_diagnose(self._config, item.nodeid)
        return f"CUDA fault under guard pages: {self._fault}.{cause}\n{advice}"

    def _leave(self, kind: str, content: str) -> None:
        self._channel.send(kind, content)
        os._exit(1)
