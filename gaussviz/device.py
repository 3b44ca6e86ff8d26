"""The one device choice behind training, embeddings, grids and attacks."""

import os

import torch

from gaussviz.errors import InputError


def choose_device(override: str | torch.device | None = None) -> torch.device:
    """`override`, else `GAUSSVIZ_DEVICE`, else CUDA, else MPS, else the CPU."""
    wanted = override or os.environ.get("GAUSSVIZ_DEVICE")
    if not wanted:
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=wanted).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device '{wanted}' is not available here; try cpu, cuda or mps.") from error


def has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()  # an older torch does not say
    return device.type == "cpu" and capabilities.get("avx512_bf16", False)
