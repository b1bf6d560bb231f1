"""The pytest that the user started. It collects the tests, and reports what its workers find."""

import sys
from pathlib import Path
from typing import Any

import pytest

from inbounds._base import processes
from inbounds._base.workspace import janitor
from inbounds._base.workspace.folder import temporary_folder
from inbounds.diagnose.driver.outcome import judge
from inbounds.frontends.pytest_plugin.channel import VARIABLE, Channel, how_to_diagnose, write_tests

LOG_LINES = 30

AS_COMMAND = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "import pytest; sys.exit(pytest.console_main())"
)


class Controller:
    def __init__(self, config: Any) -> None:
        self._config = config
        self._waiting: dict[str, Any] = {}  # the tests that have not begun, by id
        self._running: Any = None
        self._refusal = ""
        # `python -m pytest` puts the working directory on the path, and `pytest` does not.
        is_module = sys.argv[0].endswith("__main__.py")
        self._command = [sys.executable, *(["-m", "pytest"] if is_module else ["-c", AS_COMMAND])]

    def pytest_configure(self, config: Any) -> None:
        if config.getoption("numprocesses", None):
            raise pytest.UsageError("--inbounds starts its own workers. Pass `-n 0`.")
        if config.getoption("usepdb", None):
            raise pytest.UsageError("--inbounds runs the tests where --pdb cannot follow.")

    def pytest_report_header(self, config: Any) -> str:
        return f"inbounds: guard pages {config.option.inbounds_side} each CUDA tensor"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool | None:
        options = self._config.option
        has_errors = session.testsfailed and not options.continue_on_collection_errors
        if options.collectonly or has_errors:
            return None

        self._waiting = {item.nodeid: item for item in session.items}
        while self._waiting:
            self._run_worker(session)
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
            if session.shouldstop:
                raise session.Interrupted(session.shouldstop)
        return True

    def _run_worker(self, session: Any) -> None:
        before = len(self._waiting)
        with temporary_folder() as folder:
            ended = self._start(folder, session)
        log = "\n".join(ended.log.splitlines()[-LOG_LINES:])

        if self._refusal:
            raise pytest.UsageError(f"--inbounds: {self._refusal}")
        if self._running is not None and not ended.was_stopped:
            outcome, advice = (
                judge(ended, None),
                how_to_diagnose(self._config, self._running.nodeid),
            )
            self._blame(f"The test ended its process ({outcome}).\n{advice}\n\n{log}")
        elif len(self._waiting) == before:
            raise pytest.UsageError(
                f"--inbounds: a second pytest did not come to {next(iter(self._waiting))}. Its id "
                f"must be the same in every run. That pytest printed:\n{log}"
            )

    def _start(self, folder: Path, session: Any) -> processes.Exit:
        write_tests(folder, list(self._waiting))
        channel = Channel(folder)

        def watch(has_exited: bool) -> bool:
            for message in channel.receive():
                self._relay(*message)
            has_had_enough = session.shouldfail or session.shouldstop
            return has_exited or bool(has_had_enough and self._running is None)

        started = self._config.invocation_params
        argv = [*self._command, *map(str, started.args)]
        env = {VARIABLE: folder, janitor.OWNER: folder, "CUDA_LAUNCH_BLOCKING": 1}
        return processes.run(argv, env=env, cwd=started.dir, watch=watch)

    def _relay(self, kind: str, content: Any) -> None:
        hook = self._config.hook
        if kind == "refusal":
            self._refusal = content
        elif kind == "start":
            self._running = self._waiting.pop(content)
            hook.pytest_runtest_logstart(nodeid=content, location=self._running.location)
        elif kind == "report":
            report = hook.pytest_report_from_serializable(config=self._config, data=content)
            hook.pytest_runtest_logreport(report=report)
        else:
            hook.pytest_runtest_logfinish(nodeid=content, location=self._running.location)
            self._running = None

    def _blame(self, text: str) -> None:
        item = self._running
        report = pytest.TestReport(item.nodeid, item.location, {}, "failed", text, "call")
        self._config.hook.pytest_runtest_logreport(report=report)
        self._relay("finish", item.nodeid)
