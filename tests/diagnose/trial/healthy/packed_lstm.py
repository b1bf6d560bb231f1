"""An LSTM on packed sequences, with lengths, scalars and indices that rightly live on the CPU."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(13, 37, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(74, 4)
        self.temperature = torch.tensor(1.5)

    def forward(self, signals, lengths):
        packed = pack_padded_sequence(signals, lengths, batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        last = states[torch.arange(len(lengths)), lengths - 1]
        return self.head(last) / self.temperature


torch.manual_seed(0)
recordings = torch.randn(21, 19, 13, device="cuda")
classes = torch.randint(4, (21,), device="cuda")
durations = torch.randint(1, 20, (21,))
model = Reader().to("cuda")
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
history = torch.zeros(3)
for step, picked in enumerate(torch.randperm(21).split(7)):
    logits = model(recordings[picked], durations[picked])
    loss = torch.tensor(0.5) * nn.functional.cross_entropy(logits, classes[picked])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    history[step] = loss.detach()
print(history.tolist(), classes[torch.tensor([-1, -21, 20])].tolist())
