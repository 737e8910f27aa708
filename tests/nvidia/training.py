"""A deterministic loop. Prints each step's results in full, for STEPS steps or until stdin closes."""

import itertools
import os
import select
import sys

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
import torch

torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
torch.set_num_threads(1)
layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.1, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
for _ in range(int(sys.argv[1])) if sys.argv[1:] else itertools.count():
    batch = torch.randn(16, 128, 256).cuda()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        loss = (model(batch) - batch.roll(1, 1)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    # The main thread computes too, as one that prepares batches does.
    matrix = torch.randn(512, 512)
    on_cpu = (matrix @ matrix).double().sum() + (matrix.bfloat16() @ matrix.bfloat16()).double().sum()
    print(loss.item().hex(), on_cpu.item().hex(), flush=True)
    if not sys.argv[1:] and select.select([sys.stdin], [], [], 0)[0]:
        break
