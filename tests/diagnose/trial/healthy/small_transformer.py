"""A small masked language model with dropout, padding, tied weights, clipping and AdamW."""

import torch
from torch import nn

VOCAB, WIDTH, LENGTH, PAD, MASK = 101, 64, 27, 0, 1


class MaskedModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, WIDTH, padding_idx=PAD)
        self.positions = nn.Parameter(0.02 * torch.randn(LENGTH, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 128, dropout=0.1, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, VOCAB)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        hidden = self.embed(tokens) + self.positions
        return self.head(self.encoder(hidden, src_key_padding_mask=tokens == PAD))


torch.manual_seed(0)
model = MaskedModel().to("cuda")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for step in range(3):
    tokens = torch.randint(2, VOCAB, (6, LENGTH), device="cuda")
    tokens[::2, -5:] = PAD
    hidden_words = (torch.rand(tokens.shape, device="cuda") < 0.3) & (tokens != PAD)
    labels = tokens.masked_fill(~hidden_words, -100)
    logits = model(tokens.masked_fill(hidden_words, MASK))
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    print(step, loss.item())
with torch.inference_mode():
    print(model.eval()(tokens)[:, 0].topk(3).indices.tolist())
