import torch

import inbounds

inbounds.patch()  # on a GPU, every call of F.grid_sample is now the repeatable one
torch.use_deterministic_algorithms(True)  # PyTorch sees to its other operators
