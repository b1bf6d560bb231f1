"""A small model of our own, made the way that transformers asks."""

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel


class TaggerConfig(PreTrainedConfig):
    model_type = "word-tagger"


class Tagger(PreTrainedModel):
    config_class = TaggerConfig

    def __init__(self, config: TaggerConfig) -> None:
        super().__init__(config)
        self.words, self.places = nn.Embedding(1000, 64), nn.Embedding(512, 64)
        self.tags = nn.Linear(64, 9)
        self.register_buffer("position_ids", torch.arange(512), persistent=False)
        self.post_init()

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        where = self.places(self.position_ids[: input_ids.shape[1]])
        return self.tags(self.words(input_ids) + where)
