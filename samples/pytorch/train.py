"""Trains a small transformer for a few steps, and records them. The trace beside this file came from it.

python samples/pytorch/train.py training.hiptrace
"""

import sys

import torch

import hiptrace

BATCH, TOKENS, WIDTH, WORDS = 16, 512, 768, 8192
with torch.device("cuda"):
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, activation="gelu", batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    model = torch.nn.Sequential(torch.nn.Embedding(WORDS, WIDTH), encoder, torch.nn.Linear(WIDTH, WORDS))
optimizer = torch.optim.AdamW(model.parameters())
loader = torch.cuda.Stream()


def step() -> float:
    with torch.cuda.stream(loader):
        words = torch.randint(WORDS, (BATCH, TOKENS)).pin_memory().cuda(non_blocking=True)
    torch.cuda.current_stream().wait_stream(loader)
    with torch.autocast("cuda", torch.bfloat16):
        loss = torch.nn.functional.cross_entropy(model(words).flatten(0, 1), words.roll(-1, 1).flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


for _ in range(5):
    step()
with hiptrace.record(sys.argv[1]):
    print([step() for _ in range(12)])
