"""A ResNet under AMP, with a GradScaler, loader workers, cudnn.benchmark and memory logging."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import resnet18


def main():
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.benchmark_limit = 2  # keeps the search short
    data = TensorDataset(torch.randn(24, 3, 64, 64), torch.randint(10, (24,)))
    loader = DataLoader(data, batch_size=8, shuffle=True, num_workers=2, pin_memory=True)
    model = resnet18(weights=None, num_classes=10).to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
    scaler = torch.amp.GradScaler("cuda")
    torch.cuda.reset_peak_memory_stats()
    for step, (images, labels) in enumerate(loader):
        images = images.to("cuda", non_blocking=True, memory_format=torch.channels_last)
        labels = labels.to("cuda", non_blocking=True)
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast("cuda", dtype=torch.float16):
            loss = nn.functional.cross_entropy(model(images), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        used, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
        print(step, loss.item(), scaler.get_scale(), f"{used >> 20} of {reserved >> 20} MiB")
    print("peak", torch.cuda.max_memory_allocated() >> 20, "MiB")
    torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
