"""Tools for finding the offending tensor. They know nothing about any operator.

A diagnosis has two processes. The parent, in `driver`, runs the script again and again and never
imports torch. In each child, `probe` watches the script. They share only the data in `model`. Each
folder of `detectors` has a file for either side.

Each public name is loaded when it is first used, so that neither side loads the other's code.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inbounds.diagnose.diagnosis import diagnose
    from inbounds.diagnose.driver.isolation import isolate
    from inbounds.diagnose.driver.outcome import Kind, Outcome
    from inbounds.diagnose.model.circumstances import Coverage, Environment, Repro
    from inbounds.diagnose.model.findings import (
        CallInfo,
        Check,
        Finding,
        Picture,
        Samples,
        Site,
        TensorInfo,
    )
    from inbounds.diagnose.probe.guard import GuardUnavailable, guard_pages
    from inbounds.diagnose.report import Report
    from inbounds.diagnose.strays import Stray, Strays, stray_tensors

__all__ = [
    "CallInfo",
    "Check",
    "Coverage",
    "Environment",
    "Finding",
    "GuardUnavailable",
    "Kind",
    "Outcome",
    "Picture",
    "Report",
    "Repro",
    "Samples",
    "Site",
    "Stray",
    "Strays",
    "TensorInfo",
    "diagnose",
    "guard_pages",
    "isolate",
    "stray_tensors",
]

_NAMES_BY_MODULE = {
    "diagnosis": ("diagnose",),
    "driver.isolation": ("isolate",),
    "driver.outcome": ("Kind", "Outcome"),
    "model.circumstances": ("Coverage", "Environment", "Repro"),
    "model.findings": ("CallInfo", "Check", "Finding", "Picture", "Samples", "Site", "TensorInfo"),
    "probe.guard": ("GuardUnavailable", "guard_pages"),
    "report": ("Report",),
    "strays": ("Stray", "Strays", "stray_tensors"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return globals()[name]

    submodule = f"{__name__}.{name}"  # which may be one that has moved
    if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(submodule):
        return importlib.import_module(submodule)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
