"""The versions and the GPU, as the script's own process finds them."""

import platform
import sys

import torch

import inbounds
from inbounds.diagnose.model.circumstances import Environment

# Named if the script has imported them.
LIBRARIES = ("triton", "torchvision", "torchaudio", "transformers", "lightning", "accelerate")


def describe() -> Environment:
    """It never initialises CUDA, so the GPUs are named only once the script has."""
    versions = {
        "inbounds": inbounds.__version__,
        "Python": platform.python_version(),
        "torch": torch.__version__,
        "CUDA": torch.version.cuda,
        **{name: getattr(sys.modules.get(name), "__version__", None) for name in LIBRARIES},
    }
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    return Environment(
        versions=tuple((name, str(version)) for name, version in versions.items() if version),
        gpus=tuple(torch.cuda.get_device_name(number) for number in range(count)),
    )
