"""A healthy job with the transformers Trainer, which saves checkpoints and loads the best again."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

set_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=1, n_head=2))
rows = [{"input_ids": row, "labels": row} for row in torch.randint(50, (32, 12))]
arguments = TrainingArguments(
    "output",
    max_steps=6,
    eval_strategy="steps",
    eval_steps=2,
    save_steps=2,
    save_total_limit=1,
    logging_steps=1,
    load_best_model_at_end=True,
    bf16=torch.cuda.is_available(),
    report_to=[],
)
trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:8])
trainer.train()
trainer.save_model("final")
model.generate(rows[0]["input_ids"][None, :4].to(model.device), max_new_tokens=3)
