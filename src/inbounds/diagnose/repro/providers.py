"""How a script with none of the user's Python reaches an operator or an extension's function."""

import sys
from pathlib import Path
from typing import NamedTuple

import torch

from inbounds.diagnose.probe import extensions, places
from inbounds.diagnose.probe.calls import Call
from inbounds.diagnose.repro.spelling import Unspellable

_LOAD_EXTENSION = """\
spec = importlib.util.spec_from_file_location({module!a}, folder / {file!a})
extension = importlib.util.module_from_spec(spec)
spec.loader.exec_module(extension)"""


class Provider(NamedTuple):
    function: str  # an expression
    imports: tuple[str, ...] = ()
    definitions: tuple[str, ...] = ()
    files: tuple[tuple[str, bytes], ...] = ()  # a library that is not installed is copied


def of(call: Call) -> Provider:
    return _of_operator(call) if call.operator else _of_extension(call)


def _of_operator(call: Call) -> Provider:
    function = f"torch.ops.{call.operator}"
    namespace, name = call.name.split("::")
    if not call.is_third_party:
        return Provider(function)
    if namespace == "inbounds":
        raise Unspellable("the call is one of `inbounds`' own operators")
    if _is_installed(getattr(sys.modules.get(namespace), "__file__", None)):
        return Provider(function, imports=(f"import {namespace}",))

    for path in map(Path, sorted({*torch.ops.loaded_libraries, *extensions.files.values()})):
        data = path.read_bytes()
        if namespace.encode() not in data or name.encode() not in data:
            continue
        if _is_installed(str(path)):
            return Provider(function, definitions=(f"torch.ops.load_library({str(path)!a})",))
        load = f"torch.ops.load_library(folder / {path.name!a})"
        return Provider(function, definitions=(load,), files=((path.name, data),))
    raise Unspellable(f"{call.name} is defined in the script's own Python, or in a library's")


def _of_extension(call: Call) -> Provider:
    module = max((name for name in extensions.files if call.name.startswith(f"{name}.")), key=len)
    path = Path(extensions.files[module])
    if _is_installed(str(path)):
        return Provider(call.name, imports=(f"import {module}",))
    return Provider(
        function=f"extension{call.name.removeprefix(module)}",
        imports=("import importlib.util",),
        definitions=(_LOAD_EXTENSION.format(module=module, file=path.name),),
        files=((path.name, path.read_bytes()),),
    )


def _is_installed(file: str | None) -> bool:
    in_packages = file is not None and ("/site-packages/" in file or "/dist-packages/" in file)
    return in_packages and not places.is_users(str(file))
