"""Press every copy button, and use what it gives as a reader would."""

import os
import shlex
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from chapters import lab
from tests.site.home import Home
from tests.site.reader import PAGES, ROOT
from tools.chapter import Chapter, all_chapters, code_cells
from tools.runs import shown_notebook

TRAIN = "import torch; torch.manual_seed(0); print(torch.nn.Linear(2, 1)(torch.ones(2)))"
FILES = {
    "train.py": TRAIN,
    "package/train.py": TRAIN,
    "analysis.ipynb": nbformat.writes(new_notebook(cells=[new_code_cell(TRAIN)])),
    "tests/test_pool.py": f"def test_odd_width(): {TRAIN}",
}
# What a reader does after pasting each fix. It fails, or would fail, without the fix.
USES = {
    "class DeformLayer": """
import torch
for learn in (True, False):
    layer = DeformLayer(1, 2, torch.rand(1, 18, 8, 8, requires_grad=True), learn).to(DEVICE)
    assert layer(torch.rand(1, 1, 8, 8, device=DEVICE)).shape == (1, 2, 8, 8)
    assert layer.to("meta").offset.is_meta and layer.offset.requires_grad == learn
""",
    "def offset_mask_layer": """
import pytest, torch
from DCNv4.functions.dcnv4_func import DCNv4Function
value = torch.randn(1, 2, 2, 16, device=DEVICE)
offset_mask = offset_mask_layer(16, 1).to(DEVICE)(value)
check_row(offset_mask, 1)
assert offset_mask.shape[-1] == 32
assert not DCNv4Function.apply(value, offset_mask, 3, 3, 1, 1, 1, 1, 1, 1, 1, 16, 1.0, 256, 0).any()
with pytest.raises(ValueError, match="need 27"):
    check_row(offset_mask[..., :24], 1)
""",
    "as_if_one_image": """
import torch, inbounds
value, offset_mask = (torch.randn(2, 1, 3, n, device=DEVICE) for n in (16, 32))
arguments = (value.requires_grad_(), offset_mask, 3, 3, 1, 1, 1, 1, 1, 1, 1, 16, 1.0, 256, 0)
outs = [f.apply(*arguments) for f in (dcnv4_func.DCNv4Function, inbounds.DCNv4Function)]
torch.testing.assert_close(*[(out, torch.autograd.grad(out.sum(), value)) for out in outs])
""",
    "ash.SparseDenseGrid.query": """
import torch
grid = ash.UnBoundedSparseDenseGrid(3, 64, 1, 8, 1.0, torch.device(DEVICE))
points = torch.tensor([[-1e-9, 1.5, 1.5], [1.5, 1.5, -1e-9]], device=DEVICE)
grid.spatial_init_(points, dilation=0)
_, cell_indices, _, masks = grid.query(points)
assert cell_indices.tolist() == [79, 457] and masks.all()
""",
    "inbounds.patch()  #": """
import torch.nn.functional as F
assert torch.are_deterministic_algorithms_enabled()
image = torch.rand(1, 1, 4, 4, device=DEVICE, requires_grad=True)
F.grid_sample(image, image.new_zeros(1, 1, 9, 2), align_corners=False).sum().backward()
assert image.grad.sum() == 9
""",
    "def honest_grid_sample": """
torch.use_deterministic_algorithms(True)
image = torch.rand(1, 1, 4, 4, device=DEVICE, requires_grad=True)
out = honest_grid_sample(image, image.new_zeros(1, 1, 9, 2), align_corners=True)
assert "Cudnn" not in out.grad_fn.name()
""",
    "def rnnt_loss_in_pieces": """
logits = torch.randn(2, 5, 4, 6, device=DEVICE)
rest = [torch.tensor(x, device=DEVICE).int() for x in ([[1, 2, 3]] * 2, [4, 3], [1, 2])]
expected = rnnt_loss(
    logits[:, :4, :3].contiguous(), rest[0][:, :2].contiguous(), *rest[1:], reduction="none"
)
torch.testing.assert_close(rnnt_loss_in_pieces(logits, *rest), expected)
""",
    "def with_recorded_stream": """
from collections import UserDict
from types import SimpleNamespace
from unittest import mock
x = torch.ones(2, device=DEVICE)
batches = [x, (x, "name", None), ([x], [{"boxes": x}]), UserDict(ids=x), SimpleNamespace(mask=x)]
with (
    mock.patch.object(torch.Tensor, "is_cuda", True),
    mock.patch.object(torch.Tensor, "record_stream") as recorded,
    mock.patch("torch.cuda.current_stream"),
):
    assert list(map(id, with_recorded_stream(batches))) == list(map(id, batches))
assert recorded.call_count == 6
""",
    "def on_a_boundary": """
view = torch.arange(10.0, device=DEVICE)[2:]
assert on_a_boundary(view).data_ptr() % 16 == 0 and torch.equal(on_a_boundary(view), view)
""",
    "def refill_buffers": """
class Model(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.register_buffer("places", torch.arange(config), persistent=False)
        self.register_buffer("saved", torch.ones(1))
model = Model(3).to(DEVICE)
model.places.zero_(), model.saved.zero_()
refill_buffers(model)
assert model.places.tolist() == [0, 1, 2] and model.saved == 0
""",
    "def safe_grid_sample": """
image = torch.zeros(2, 1, 257, 128).half()[1:].fill_(1)
assert safe_grid_sample(image, torch.ones(1, 1, 1, 2).half(), align_corners=True) == 1
""",
}


@pytest.fixture
def copied(site, tab):
    """For a page: the classes of each block that has a button, and what its button copies."""

    def press_all(name):
        page = tab()
        page.goto(f"{site.url}{name}.html")
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        found = []
        for button in page.locator("article .copybtn").all():
            button.press("Enter")
            classes = button.evaluate("""button => {
                const block = button.closest("[class*=highlight-]");
                return [...block.classList, ...block.parentElement.classList];
            }""")
            found.append((set(classes), page.evaluate("navigator.clipboard.readText()")))
        return found

    return press_all


def run_python(home, code, chapter=None):
    """Where a chapter's library is compiled, the code meets its reconstruction."""
    path = [str(chapter.path.with_suffix("") / "reconstruction")] if chapter else []
    uses = [use for sign, use in USES.items() if chapter and sign in code]
    script = [f"import sys; sys.path[:0] = {path}", code, f"DEVICE = {lab.DEVICE!r}", *uses]
    (home.folder / "pasted.py").write_text("\n".join(script), encoding="utf-8")
    home.python("pasted.py", TRITON_INTERPRET=str(int(lab.DEVICE == "cpu")))


def run_cells(home, cells):
    """In one IPython shell, after a cell that defines what the pages' cells use."""
    first = f"model = loader = None\ndef train(model, loader): {TRAIN}"
    script = f"""
from IPython.core.interactiveshell import InteractiveShell
for cell in {[first, *cells]!r}:
    result = InteractiveShell.instance().run_cell(cell, store_history=True)
    result.raise_error()
assert "NOTHING FOUND" in str(result.result), result.result
"""
    run_python(home, script)


def run_commands(home, commands):
    """Run the commands of `inbounds`. The other programs have tests of their own."""
    assert subprocess.run(["bash", "-n", "-c", commands]).returncode == 0
    for line in commands.splitlines():
        words, env = shlex.split(line, comments=True), {}
        while "=" in words[0]:
            name, value = words.pop(0).split("=", 1)
            env[name] = value
        program = words.pop(0)
        assert program in ("inbounds", "pip", "jupyter", "make", "pytest", "python"), line
        lacks_launcher = "accelerate" in words and not shutil.which("accelerate")
        if program == "inbounds" and not lacks_launcher:
            # With no GPU, some detectors cannot look, and --strict is there to say so.
            status = 3 if "--strict" in words and lab.DEVICE == "cpu" else 0
            home.python("-m", program, *words, status=status, **env)


@pytest.mark.parametrize("name", PAGES)
def test_what_each_copy_button_gives_can_be_run(copied, name, tmp_path):
    home = Home(tmp_path)
    for file, text in FILES.items():
        (home.folder / file).parent.mkdir(exist_ok=True)
        (home.folder / file).write_text(f"{text}\n")
    home.env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), home.env["PATH"]])
    home.env["PYTHONPATH"] += f":{ROOT / 'src'}"
    chapter = Chapter(ROOT / f"{name}.ipynb") if name.startswith("chapters/") else None

    cells, scripts, examples, magics = [], [], [], []
    for classes, text in copied(name):
        if "highlight-console" in classes:
            run_commands(home, text)
        elif "highlight-ipython" in classes:
            magics.append(text)
        elif "fix" in classes:
            run_python(home, text, chapter)
        else:
            kind = (
                cells if "cell_input" in classes else scripts if "script" in classes else examples
            )
            kind.append(text.strip())

    # A chapter's cells and scripts are run by nbval, so here they need only arrive intact.
    if chapter:
        assert cells == [cell.source for cell in code_cells(shown_notebook(chapter))]
    if scripts:
        files = [file for chapter in all_chapters() for file in chapter.own_scripts()]
        files[:0] = sorted((ROOT / "chapters").glob("lab*.py"))
        assert scripts == [file.read_text(encoding="utf-8").strip() for file in files]
    for example in examples:
        run_python(home, example)
    if magics:
        run_cells(home, magics)


def test_each_use_above_belongs_to_exactly_one_fix(copied):
    chapters = [name for name in PAGES if name.startswith("chapters/")]
    fixes = [text for name in chapters for classes, text in copied(name) if "fix" in classes]
    assert {sign: sum(sign in fix for fix in fixes) for sign in USES} == dict.fromkeys(USES, 1)
