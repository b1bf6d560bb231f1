"""dcnv3 runs on dcnv4's kernels."""

from inbounds.ops.dcnv4.kernels import sample as forward
from inbounds.ops.dcnv4.kernels import write_gradients as backward

__all__ = ["backward", "forward"]
