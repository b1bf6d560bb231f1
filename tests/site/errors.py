"""Errors as readers paste them, and the ways that terminals and logs disguise them."""

import json
import re
import textwrap

FOOTER = """
CUDA kernel errors might be asynchronously reported at some other API call, so the stacktrace \
below might be incorrect.
For debugging consider passing CUDA_LAUNCH_BLOCKING=1
Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."""
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered" + FOOTER
ASSERT = "torch.AcceleratorError: CUDA error: device-side assert triggered" + FOOTER
MISALIGNED = "RuntimeError: CUDA error: misaligned address" + FOOTER
CUBLAS = (
    "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling "
    "`cublasSgemm( handle, opa, opb, m, n, k, &alpha, a, lda, b, ldb, &beta, c, ldc)`"
)
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"

DEFORM = "chapters/01_deform_conv2d.html"
DCNV4 = "chapters/02_dcnv4.html"
ASH = "chapters/03_sparse_grid.html"
GRID_SAMPLE = "chapters/04_grid_sample.html"
YOUR_OWN = "chapters/05_your_own_bug.html"
METHOD = "book/method.html"
STRAYS = "book/tools.html#stray-tensors"
SWITCH = "book/use.html#one-switch"
REPEAT = "book/repeat.html"
TWO_RUNS = "chapters/06_two_seeded_runs.html"
LARGE_BATCH = "chapters/08_large_batch.html"
STREAM_RACE = "chapters/09_stream_race.html"
VIEW = "chapters/10_misaligned_view.html"
BUFFER = "chapters/11_unwritten_buffer.html"
HALF_IMAGE = "chapters/12_half_image.html"


def traceback(file, line, message):
    return f"""Traceback (most recent call last):
  File "train.py", line 40, in <module>
    loss = model(images)
  File "site-packages/{file}", line 92, in forward
    {line}
{message}"""


def refusal(operator, kind="RuntimeError"):
    return (
        f"{kind}: {operator} does not have a deterministic implementation, but you set "
        "'torch.use_deterministic_algorithms(True)'."
    )


# Each with the page that must come first, or None if the book has nothing on it.
TRACEBACKS = {
    "deform": (traceback("torchvision/ops/deform_conv.py", "return op(", ILLEGAL), DEFORM),
    "dcnv4": (traceback("DCNv4/functions/dcnv4_func.py", "ext.run(*args)", ILLEGAL), DCNV4),
    "dcnv4, then cuBLAS": (traceback("DCNv4/modules/dcnv4.py", "self.proj(x)", CUBLAS), DCNV4),
    "ash": (traceback("ash/grid_query.py", "y = backend.query(", ILLEGAL), ASH),
    "flash is not ash": (traceback("flash/core.py", "hash.grid(x)", ILLEGAL), YOUR_OWN),
    "a module is no description": (f"Fatal error: in numpy.random\n{ILLEGAL}", YOUR_OWN),
    "label": (traceback("torch/nn/functional.py", "return nll_loss(", ASSERT), YOUR_OWN),
    "assert, then cuBLAS": (f"Assertion `srcIndex < srcSelectDimSize` failed.\n{CUBLAS}", YOUR_OWN),
    "a kernel's own check": ("thread: [5,0,0] Assertion `a <= b` failed.\n" + CUBLAS, YOUR_OWN),
    "label on the CPU": ("IndexError: Target 10 is out of bounds.", YOUR_OWN),
    "cuBLAS": (CUBLAS, DEFORM),
    "cuBLAS cannot start": ("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling", YOUR_OWN),
    "grid left behind": ("grid_sampler(): expected input and grid to be on same device", STRAYS),
    "second derivative": (
        "derivative for aten::grid_sampler_2d_backward is not implemented",
        SWITCH,
    ),
    "our own check": ("ValueError: offset_mask rows hold 320 values, need 432", DCNV4),
    "cuDNN": ("RuntimeError: cuDNN error: CUDNN_STATUS_MAPPING_ERROR", YOUR_OWN),
    "misaligned": (MISALIGNED, VIEW),
    "attention checks first": ("RuntimeError: p.query_ptr is not correctly aligned", VIEW),
    "transducer": (traceback("torchaudio/functional.py", "rnnt_loss(x)", ILLEGAL), LARGE_BATCH),
    "refused as too large": ("RuntimeError: Expected canUse32BitIndexMath(input)", LARGE_BATCH),
    "prefetcher": (traceback("data/prefetcher.py", "yield ready", ILLEGAL), STREAM_RACE),
    "positions": (traceback("tagger.py", "self.places(self.position_ids)", ASSERT), BUFFER),
    "positions on the CPU": (
        traceback(
            "tagger.py",
            "self.places(self.position_ids)\n    return torch.embedding(weight, input)",
            "IndexError: index out of range in self",
        ),
        BUFFER,
    ),
    "a segmentation fault": ("Segmentation fault (core dumped)", YOUR_OWN),
    "one in grid_sample": (
        'Fatal Python error: Segmentation fault\n  File "functional.py", line 5 in grid_sample',
        HALF_IMAGE,
    ),
    "Triton": ("ValueError: Pointer argument (at 0) cannot be accessed from Triton", STRAYS),
    "grid_sample": (refusal("grid_sampler_2d_backward_cuda"), GRID_SAMPLE),
    "cuDNN's grid_sample": (refusal("cudnn_grid_sampler_backward", "UserWarning"), GRID_SAMPLE),
    "deform refuses": (refusal("compute_grad_input"), SWITCH),
    "ctc_loss": (refusal("ctc_loss_backward_gpu"), REPEAT),
    "upsample": (traceback("warp.py", "F.grid_sample(x, g)", refusal("upsample_cuda")), REPEAT),
    "a warning, then a crash": (f"{refusal('grid_sampler_3d_backward_cuda')}\n{ILLEGAL}", YOUR_OWN),
    "out of memory": (traceback("torchvision/ops/deform_conv.py", "op(", OUT_OF_MEMORY), None),
    "import": (traceback("DCNv4/__init__.py", "import ext", "ImportError: no ext"), None),
    "shapes": ("RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x8 and 9x2)", None),
    "only the footer": ("RuntimeError: CUDA error: invalid device ordinal" + FOOTER, None),
    "a comment": (traceback("dcnv4.py", "f()  # same seed, different runs", "KeyError: 3"), None),
    "a list": ("IndexError: list index out of range", None),
}
DESCRIPTIONS = {
    "different results every run with the same seed": TWO_RUNS,
    "I can’t reproduce my training loss": TWO_RUNS,
    "grid_sample gives different results with the same seed": GRID_SAMPLE,
    "DeformConv2d is non-deterministic": SWITCH,
    "works on CPU but not on GPU": DEFORM,
    "fine on the cpu, crashes on cuda": DEFORM,
    "batch size 1 works but batch size 2 crashes": DCNV4,
    "the output for an image depends on the rest of the batch": DCNV4,
    "it crashes at random after a few hundred steps": ASH,
    "my offset never gets updated": DEFORM,
    "a tensor gets overwritten": YOUR_OWN,
    "rnnt_loss crashes at batch size 24 but 23 works": LARGE_BATCH,
    "it crashes with a larger batch although there is memory left": LARGE_BATCH,
    "the bug goes away with CUDA_LAUNCH_BLOCKING=1": STREAM_RACE,
    "my losses are wrong unless I print them": STREAM_RACE,
    "wrong results with my prefetcher": STREAM_RACE,
    "fine pictures with batch 16 but with batch 32 the last few come out black": LARGE_BATCH,
    "output is garbage above batch size 32, no error, GPU memory is not full": LARGE_BATCH,
    "transducer loss crashes when I increase the batch size, not OOM": LARGE_BATCH,
    f"At batch size 32 I get {ILLEGAL} It is not OOM.": LARGE_BATCH,
    "mAP changes from run to run, but when I print the tensors the problem goes away": STREAM_RACE,
    "wrong labels since I copy the next batch to the GPU in the background": STREAM_RACE,
    "the loss is NaN. If I add print(loss.item()) it trains fine": STREAM_RACE,
    "my model has a different loss after from_pretrained": BUFFER,
    "rotate gives garbage for a float16 image": HALF_IMAGE,
    "grid_sample returns NaN in bfloat16 on the CPU": HALF_IMAGE,
    "RandomPerspective gives NaN with bfloat16 images": HALF_IMAGE,
    "ElasticTransform bf16 noise": HALF_IMAGE,
    "augmented images are garbage in half precision": HALF_IMAGE,
    "fp16 images have nan after transforms": HALF_IMAGE,
    "rotate crashes on a float16 image": HALF_IMAGE,
    "my transformer's loss is NaN in fp16": None,
    "how do I plot a histogram": None,
}


def hard_wrapped(text, width, start="", end=""):
    lines = [line[i : i + width] for line in text.split("\n") for i in range(0, len(line), width)]
    return "\n".join(start + line + end for line in lines)


def jupyter(text):
    return re.sub(r'  File "(.*)", line (\d+), in (.*)\n', r"File \1:\2, in \3()\n---> \2", text)


DISGUISES = {
    "as printed": str,
    "upper case": str.upper,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "on one line": lambda text: text.replace("\n", " "),
    "newlines dropped": lambda text: text.replace("\n", ""),
    "curly quotes": lambda text: text.replace("'", "’").replace('"', "”").replace("-", "‑"),
    "colours": lambda text: re.sub(r"\w+", "\x1b[1;31m\\g<0>\x1b[0m", text),
    "colours without escapes": lambda text: re.sub(r"\w+", r"[0;31m\g<0>[39m", text),
    "ranks": lambda text: textwrap.indent(hard_wrapped(text, 50), "[rank0]: "),
    "in a frame": lambda text: hard_wrapped(text, 37, "│ ", " │"),
    "in a JSON log": json.dumps,
    "Jupyter": jupyter,
    **{f"wrapped at {n}": lambda text, n=n: hard_wrapped(text, n) for n in (23, 40, 61, 80)},
}
