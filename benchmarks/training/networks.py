"""Networks with random weights, and a random batch for each. None of this imports inbounds."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.training import layers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Size = tuple[int, ...]  # the batch, and then one sample's lengths


class Network(NamedTuple):
    source: str
    build: Callable[[], nn.Module]
    loss: Callable[[nn.Module, Size], Tensor]  # draws its own batch
    small: Size  # for the runs that are compared bit for bit
    full: Size  # for timing: a batch that such a network is really trained on
    half: str = "bfloat16"  # what autocast is run with


def _torchvision(name: str, **options: Any) -> nn.Module:
    return importlib.import_module("torchvision.models").get_model(name, weights=None, **options)


def _timm(name: str) -> nn.Module:
    return importlib.import_module("timm").create_model(name)


def _transformers(family: str, head: str, **options: Any) -> nn.Module:
    library = importlib.import_module("transformers")
    return getattr(library, family + head)(getattr(library, f"{family}Config")(**options))


def _deformable_detr() -> nn.Module:
    stages = ["stage2", "stage3", "stage4"]
    backbone = importlib.import_module("transformers").ResNetConfig(out_features=stages)
    return _transformers(
        "DeformableDetr", "ForObjectDetection", backbone_config=backbone, num_labels=80
    )


def _images(size: Size, channels: int = 3) -> Tensor:
    return torch.rand(size[0], channels, *size[1:], device=DEVICE) * 2 - 1


def _labels(classes: int, *shape: int) -> Tensor:
    return torch.randint(classes, shape, device=DEVICE)


def _masks(size: Size) -> Tensor:
    return torch.rand(5, *size[1:], device=DEVICE) < 0.3


def _class_loss(model: nn.Module, size: Size) -> Tensor:
    out = model(_images(size))
    return functional.cross_entropy(getattr(out, "logits", out), _labels(1000, size[0]))


def _pixel_loss(model: nn.Module, size: Size) -> Tensor:
    return functional.cross_entropy(model(_images(size))["out"], _labels(21, *size))


def _own_pixel_loss(model: nn.Module, size: Size) -> Tensor:
    return model(_images(size), labels=_labels(19, *size)).loss


def _voxel_loss(model: nn.Module, size: Size) -> Tensor:
    return functional.cross_entropy(model(_images(size, channels=1)), _labels(4, *size))


def _mask_loss(model: nn.Module, size: Size) -> Tensor:
    masks = [_masks(size).float() for _ in range(size[0])]
    return model(_images(size), mask_labels=masks, class_labels=[*_labels(80, size[0], 5)]).loss


def _flow_loss(model: nn.Module, size: Size) -> Tensor:
    images = _images(size)
    flows = model(images, images.roll((2, 3), (2, 3)))
    target = torch.tensor([3.0, 2.0], device=DEVICE).view(2, 1, 1)
    return sum(0.8**i * (flow - target).abs().mean() for i, flow in enumerate(reversed(flows)))


def _query_loss(model: nn.Module, size: Size) -> Tensor:
    classes, boxes = _labels(80, size[0], 5), torch.rand(size[0], 5, 4, device=DEVICE) * 0.4 + 0.2
    labels = [{"class_labels": c, "boxes": b} for c, b in zip(classes, boxes, strict=True)]
    return model(pixel_values=_images(size), labels=labels).loss


def _region_loss(model: nn.Module, size: Size) -> Tensor:
    model.transform.min_size, model.transform.max_size = (min(size[1:]),), max(size[1:])
    boxes = (torch.rand(size[0], 5, 2, 2, device=DEVICE) * 0.4 + 0.05).cumsum(2) * min(size[1:])
    targets = [
        {"boxes": some.flatten(1), "labels": 1 + _labels(90, 5), "masks": _masks(size).byte()}
        for some in boxes
    ]
    return sum(model([*_images(size).abs()], targets).values())


def _speech_loss(model: nn.Module, size: Size) -> Tensor:
    labels = 1 + _labels(31, size[0], size[1] // 1600)
    return model(torch.randn(size, device=DEVICE), labels=labels).loss


def _text_loss(model: nn.Module, size: Size) -> Tensor:
    tokens = _labels(32000, *size)
    return model(tokens, labels=tokens).loss


def _node_loss(model: nn.Module, size: Size) -> Tensor:
    nodes, edges = size
    out = model(torch.randn(nodes, 128, device=DEVICE), *_labels(nodes, 2, edges))
    return functional.cross_entropy(out, _labels(40, nodes))


def _from_torchvision(name: str, *rest: Any, **options: Any) -> Network:
    return Network("torchvision", partial(_torchvision, name, **options), *rest)


def _from_transformers(family: str, head: str, *rest: Any, **options: Any) -> Network:
    return Network("transformers", partial(_transformers, family, head, **options), *rest)


_CLASSIFY = (_class_loss, (4, 224, 224), (64, 224, 224))
_DETECT = (_region_loss, (2, 256, 320), (4, 800, 1088))
_LLAMA = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}

NETWORKS = {
    "AlexNet": _from_torchvision("alexnet", _class_loss, (4, 320, 320), (256, 320, 320)),
    "VGG-16": _from_torchvision("vgg16", *_CLASSIFY),
    "Swin-T": _from_torchvision("swin_t", *_CLASSIFY),
    "DeepLabV3": _from_torchvision(
        "deeplabv3_resnet50", _pixel_loss, (2, 129, 129), (8, 513, 513), weights_backbone=None
    ),
    "Faster R-CNN": _from_torchvision("fasterrcnn_resnet50_fpn", *_DETECT, weights_backbone=None),
    "Mask R-CNN": _from_torchvision("maskrcnn_resnet50_fpn", *_DETECT, weights_backbone=None),
    "RAFT": _from_torchvision("raft_large", _flow_loss, (2, 128, 160), (6, 368, 496)),
    "ConvNeXt-T": Network("timm", partial(_timm, "convnext_tiny"), *_CLASSIFY),
    "EfficientNet-B0": Network("timm", partial(_timm, "efficientnet_b0"), *_CLASSIFY),
    "SegFormer-B0": _from_transformers(
        "Segformer",
        "ForSemanticSegmentation",
        *(_own_pixel_loss, (2, 128, 128), (8, 512, 1024)),
        num_labels=19,
    ),
    "Mask2Former": _from_transformers(
        "Mask2Former",
        "ForUniversalSegmentation",
        *(_mask_loss, (2, 128, 128), (4, 512, 512)),
        num_labels=80,
    ),
    "DINOv2-B": _from_transformers(
        "Dinov2", "ForImageClassification", *_CLASSIFY, image_size=518, num_labels=1000
    ),
    "Deformable DETR": Network(
        "transformers", _deformable_detr, _query_loss, (2, 192, 192), (2, 800, 1088)
    ),
    "RT-DETR": _from_transformers(
        "RTDetr", "ForObjectDetection", _query_loss, (2, 256, 256), (16, 640, 640), num_labels=80
    ),
    "wav2vec 2.0": _from_transformers(
        "Wav2Vec2",
        "ForCTC",
        *(_speech_loss, (2, 16000), (8, 160000)),
        layerdrop=0.0,
        attention_dropout=0.0,  # each of attention's kernels would draw a mask of its own
    ),
    "Llama, 170M": _from_transformers(
        "Llama", "ForCausalLM", _text_loss, (2, 256), (4, 2048), num_hidden_layers=8, **_LLAMA
    ),
    "3D U-Net": Network(
        "ours", partial(layers.UNet3d, 4), _voxel_loss, (2, 32, 32, 32), (2, 96, 96, 96)
    ),
    "graph convolution": Network(
        "ours",
        partial(layers.GraphConvolution, 128, 40),
        *(_node_loss, (2000, 40000), (170000, 2400000)),
    ),
    "deformable ResNet-50": Network("ours", layers.deformable_resnet, *_CLASSIFY),
    "DCNv4 network": Network("ours", layers.intern_image, *_CLASSIFY, half="float16"),
}


class Training:
    """A seeded model and its optimizer."""

    def __init__(self, name: str) -> None:
        seed_everything(0)
        self.network = NETWORKS[name]
        with torch.device(DEVICE):
            self.model = self.network.build().to(DEVICE).train()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5)

    def gradients(self, size: Size, precision: str) -> Tensor:
        self.optimizer.zero_grad()
        half = precision != "float32"
        with torch.autocast(DEVICE, getattr(torch, precision) if half else None, enabled=half):
            loss = self.network.loss(self.model, size)
        loss.backward()
        return loss.detach()

    def step(self, size: Size, precision: str) -> Tensor:
        loss = self.gradients(size, precision)
        self.optimizer.step()
        return loss


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    importlib.import_module("numpy.random").seed(seed)
