"""What `interpreter.py` does to Triton's interpreter changes no result."""

import pytest
import torch

from inbounds.diagnose import isolate
from tests.support import SCRIPTS


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU runs the kernels")
def test_the_quicker_interpreter_gives_the_bits_of_tritons_own():
    outcome = isolate(SCRIPTS / "same_bits_when_sped_up.py")
    assert outcome.kind == "clean", outcome.log
