"""PyTorch's entrants, on the network and batch that `ours.network` left."""

import ctypes
import json
import platform

import numpy as np
import torch
from torch_networks import channels_first, twin

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True
torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # TF32, as JAX


def _update(net, *, name, learning_rate, momentum, weight_decay, **_):
    if name == "sgd":
        return torch.optim.SGD(net.parameters(), learning_rate, momentum, fused=True).step

    def matrix(kernel):  # Muon takes matrices, and a view shares its kernel's memory.
        return (kernel if kernel.is_contiguous() else kernel.permute(0, 2, 3, 1)).flatten(1)

    kernels = [p for p in net.parameters() if p.shape[2:] == (3, 3)]
    views = [matrix(kernel.detach()) for kernel in kernels]
    muon = torch.optim.Muon(
        views, learning_rate, weight_decay, momentum, adjust_lr_fn="match_rms_adamw"
    )
    rest = [p for p in net.parameters() if p.shape[2:] != (3, 3)]
    adam = torch.optim.AdamW(rest, learning_rate, fused=True)

    def step():
        for view, kernel in zip(views, kernels, strict=True):
            view.grad = matrix(kernel.grad)
        muon.step()
        adam.step()

    return step


def network(folder, train, channels_last=False, bfloat16=False, compiled=False, keep=False):
    if keep and platform.libc_ver()[0] == "glibc":  # As siamjax does: never unmap, never trim.
        ctypes.CDLL(None).mallopt(-4, 0)
        ctypes.CDLL(None).mallopt(-1, -1)
    case, batch = json.loads((folder / "case.json").read_bytes()), np.load(folder / "batch.npz")
    layout = torch.channels_last if channels_last else torch.contiguous_format
    net = twin(case["module"], np.load(folder / "weights.npz"), batch["inputs"].shape[1:])
    net = net.to(DEVICE, memory_format=layout).train(train)
    inputs = [channels_first(x).to(DEVICE, memory_format=layout) for x in batch["inputs"]]
    targets, update = (
        torch.tensor(batch["targets"], device=DEVICE),
        _update(net, **case["optimizer"]),
    )
    forward = torch.compile(net, options={"freezing": not train}) if compiled else net

    def job(_):
        with torch.set_grad_enabled(train), torch.autocast(DEVICE, torch.bfloat16, bfloat16):
            result = forward(*inputs).float()
        if train:
            net.zero_grad()
            (result := (result - targets).square().mean()).backward()
            update()
        return result.detach().cpu().numpy()  # Waits for a GPU.

    return job
