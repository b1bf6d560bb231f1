import torch


def on_a_boundary(tensor: torch.Tensor) -> torch.Tensor:
    """Put this around attention's query, key and value (a mask needs none), as in:

    F.scaled_dot_product_attention(on_a_boundary(query), key, value)
    """
    steps = [stride * tensor.element_size() for stride in tensor.stride()[:-1]]
    if all(place % 16 == 0 for place in (tensor.data_ptr(), *steps)):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)  # always a new tensor
