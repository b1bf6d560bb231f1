"""Released modules that have moved. Programs and pickles still find them by their old names."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "inbounds.checks": "inbounds.runtime.checks",
    "inbounds.cli": "inbounds.frontends.cli",
    "inbounds.diagnose.child": "inbounds._base.child",
    "inbounds.diagnose.gpu": "inbounds.diagnose.probe.gpu",
    "inbounds.diagnose.guard": "inbounds.diagnose.probe.guard",
    "inbounds.diagnose.inquiry": "inbounds.diagnose.diagnosis",
    "inbounds.diagnose.isolation": "inbounds.diagnose.driver.isolation",
    "inbounds.diagnose.runs": "inbounds.diagnose.driver.runs",
    "inbounds.diagnose.text": "inbounds.diagnose.render.text",
    "inbounds.diagnose.walk": "inbounds.diagnose.probe.walk",
}


class MovedModules:
    """A finder and loader, which answers an old name with the module at the new one."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
