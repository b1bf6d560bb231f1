"""How nbval checks a chapter.

It compares with the run that the site shows, and ignores warnings, which runs leave
out. A cell that says that it could not run here is reported as skipped.
"""

from collections.abc import Generator
from functools import partial

import nbval.kernel
import pytest
from jupyter_client import KernelManager

from chapters import lab
from tools.chapter import Chapter, code_cells
from tools.kernel import private_sockets
from tools.runs import shown_notebook


def pytest_collectstart(collector: pytest.Collector) -> None:
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("stderr",)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    paths = {item.path for item in items}
    shown = {path: code_cells(shown_notebook(Chapter(path))) for path in paths}
    for item in items:
        item.cell = shown[item.path][item.cell_num]


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop() -> Generator[None, object, object]:
    with private_sockets() as config, pytest.MonkeyPatch.context() as patch:
        manager = partial(KernelManager, config=config)
        patch.setattr(nbval.kernel, "KernelManager", manager)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    outputs = item.test_outputs or []
    if report.when != "call" or any(out.output_type == "error" for out in outputs):
        return report
    for line in "".join(out.get("text", "") for out in outputs).splitlines():
        if line.startswith((lab.NOT_RUN, lab.LEFT_OUT)):
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, line)
    return report
