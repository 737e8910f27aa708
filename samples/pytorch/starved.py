"""A training loop with two faults, each on a line that says so. A line on stdin starts it."""

import time

import torch


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 20 * 4

    def __getitem__(self, index):
        time.sleep(0.002)  # the slow loader
        return torch.full((1, 1024), float(index))


def train():
    for batch in torch.utils.data.DataLoader(Slow(), batch_size=4):
        x = batch.cuda().repeat(1, 512, 1)
        with torch.cuda.nvtx.range("forward"):
            for layer in model:
                x = layer(x).relu()
                x = x / (1 + x.max().item())  # the wait
        x.sum().backward()


torch.set_num_threads(1)
model = torch.nn.ModuleList(torch.nn.Linear(1024, 1024) for _ in range(48)).cuda()
model[0](torch.ones(4, 512, 1024, device="cuda")).relu().max().backward()
print("ready", flush=True)
input()
train()
torch.cuda.synchronize()
