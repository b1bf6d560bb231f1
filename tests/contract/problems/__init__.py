"""The operators under contract: a file here for each one that is registered.

A file has `PROBLEMS`, each paired with a float64 truth that shares no code with the package, and
`HUGE`, its checks past 2^31 elements. An operator with no file stops the suite. One that has no
gradient needs none, but a test sees to it that some problem calls it.
"""

import importlib
import importlib.util

import inbounds.ops
from inbounds.runtime import operator


def _file_of(name):
    module = f"{__name__}.{name}"
    if importlib.util.find_spec(module) is None:
        raise ModuleNotFoundError(
            f"The operator `{name}` is registered, but tests/contract/problems/{name}.py is "
            "missing. book/architecture.md says what belongs in it.",
            name=module,
        )
    return importlib.import_module(module)


inbounds.ops.load()
REGISTERED = dict(operator.OPERATORS)
_FILES = {
    name: _file_of(name) for name, registered in REGISTERED.items() if registered.signature.inputs
}

PROBLEMS = [problem for file in _FILES.values() for problem in file.PROBLEMS]
BY_NAME = {problem.name: problem for problem in PROBLEMS}
# One problem for each operator, for the checks of machinery that problems of one operator share.
OPERATORS = [file.PROBLEMS[0] for file in _FILES.values()]
HUGE = {f"{name}, {case}": file.HUGE[case] for name, file in _FILES.items() for case in file.HUGE}
