import torch


@torch.no_grad()
def refill_buffers(model: torch.nn.Module) -> None:
    """Call this on what from_pretrained returns. It builds a second model, briefly."""
    fresh, saved = type(model)(model.config), model.state_dict()
    for name, buffer in model.named_buffers():
        if name not in saved:  # so the checkpoint did not fill it
            buffer.copy_(fresh.get_buffer(name))
