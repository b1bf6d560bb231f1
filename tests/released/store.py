"""Write what the tests of a release compare with. Run it with that release's `src` on the path:

    TRITON_INTERPRET=1 PYTHONPATH=RELEASE/src:. python -m tests.released.store tests/released/COMMIT

Use the oldest supported torch, whose files every later one opens.
"""

import json
import pickle
import sys
from pathlib import Path

import torch

from inbounds import diagnose
from tests.released.modules import MODULES, EveryOperator
from tests.released.surface import surface


def full_report():
    """A report in which no field is left empty."""
    site = diagnose.Site("train.py", 12, "forward", "rows = table[ids]")
    table = diagnose.TensorInfo(("model.table",), "argument 1", (5, 3), "float32", "cuda:0", site)
    ids = diagnose.TensorInfo(("ids", "batch[0]"), "argument 2", (4,), "int64", "cpu", None, True)
    call = diagnose.CallInfo("aten::index", "operator", (site, site), True, (table, ids))
    finding = diagnose.Finding(
        "bad index", table, call, "It holds 7.", "Clamp it.", "Your own bug", False, ids, (2,), "7"
    )
    checks = (diagnose.Check("bad index", "found", "3 calls"), diagnose.Check("drift", "clear", ""))
    runs = (("watch", 1.5), ("replay", 2.25))
    return diagnose.Report(("train.py", "--fast"), finding, checks, ("A note.",), "Ended.", runs)


def store_modules(folder):
    for name, (build, draw) in MODULES.items():
        module, inputs = build(), draw()
        for parameter in module.parameters():
            torch.nn.init.normal_(parameter, std=0.5)
        with torch.no_grad():
            output = module(*inputs)
        stored = {"checkpoint": module.state_dict(), "inputs": inputs, "output": output}
        torch.save(stored, folder / f"{name}.pt")
        torch.save(module, folder / f"{name}.whole.pt")


def store_program(folder):
    module = EveryOperator()
    shapes = ((1, 2, 4, 4), (1, 18, 4, 4), (3, 2, 3, 3), (9, 3))
    inputs = tuple(torch.rand(shape) * 2 - 1 for shape in shapes)
    with torch.no_grad():
        torch.save({"inputs": inputs, "output": module(*inputs)}, folder / "program.pt")
    program = torch.export.export(module, inputs)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds this machine's paths
    torch.export.save(program, folder / "program.pt2")


def main(folder):
    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    (folder / "surface.json").write_text(json.dumps(surface(), indent=1) + "\n")
    (folder / "report.json").write_text(full_report().to_json())
    outcome = diagnose.Outcome(diagnose.Kind.CLEAN, "", 0, 1.0, "done\n")
    (folder / "results.pickle").write_bytes(pickle.dumps((full_report(), outcome)))
    store_modules(folder)
    store_program(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
