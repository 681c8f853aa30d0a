"""Which floating-point type multiplies matrices fastest on a device."""

from functools import cache

import torch


def full_precision(x: torch.Tensor) -> torch.autocast:
    """A region that mixed precision leaves alone, on the device of `x`."""
    return torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False)


@cache
def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it would be slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32
