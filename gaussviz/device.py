"""The one device choice behind training, embeddings, grids and attacks."""

import os
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any

import torch

from gaussviz.errors import InputError


@cache
def _works(device: torch.device) -> bool:
    """`cuda.is_available()` is also true for a card that this build of torch has no kernels for."""
    try:
        return (torch.ones(2, device=device) + 1).sum().item() == 4
    except (RuntimeError, AssertionError, ImportError):
        return False


def _own(device: torch.device) -> torch.device:
    """Under torchrun, "cuda" is this process's own card, so that no process ever touches another's."""
    if device != torch.device("cuda") or not (rank := os.environ.get("LOCAL_RANK", "")).isdecimal():
        return device
    if int(rank) >= (cards := torch.cuda.device_count()) > 0:
        raise InputError(f"There are more processes on this machine than its {cards} CUDA devices: start fewer.")
    return torch.device("cuda", int(rank))


def choose_device(override: str | torch.device | None = None) -> torch.device:
    """`override`, else `GAUSSVIZ_DEVICE`, else a CUDA card that works, else the CPU. MPS is used only by request."""
    wanted = override or os.environ.get("GAUSSVIZ_DEVICE")
    if not wanted:
        works = torch.cuda.is_available() and _works(_own(torch.device("cuda")))
        return _own(torch.device("cuda")) if works else torch.device("cpu")
    with suppress(RuntimeError, TypeError):
        if (device := _own(torch.device(wanted))).type in ("cpu", "cuda", "mps") and _works(device):
            return torch.empty(0, device=device).device
    raise InputError(f"The device '{wanted}' is not available here; try cpu, cuda or mps.")


def device_for_threads() -> torch.device:
    """For a model that several threads use at once. Two threads on MPS can abort the process, so that means the CPU."""
    device = choose_device()
    return torch.device("cpu") if device.type == "mps" else device


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has an exception of its own for that."""
    signs = ("out of memory", "can't allocate memory", "not enough memory", "invalid buffer size")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error).lower() for sign in signs)


class _WithoutTf32:
    """The setting is process-wide, so the first thread in turns it off and the last one out restores it."""

    def __init__(self) -> None:
        self._lock, self._users, self._before = threading.Lock(), 0, ("none", "none")

    def _swap(self, precisions: tuple[str, str]) -> tuple[str, str]:
        convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
        products = torch.backends.cuda.matmul
        before = convolutions.fp32_precision, products.fp32_precision
        convolutions.fp32_precision, products.fp32_precision = precisions
        return before

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._before = self._swap(("ieee", "ieee"))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._swap(self._before)


_WITHOUT_TF32 = _WithoutTf32()


def full_precision() -> AbstractContextManager[None]:
    """For verdicts on a GPU, where cuDNN's default of TF32 moves scores by more than an attack's margin."""
    return _WITHOUT_TF32 if torch.cuda.is_initialized() else nullcontext()


def send(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`values` on the device. Only CUDA may copy without waiting: MPS would read a temporary after it is freed."""
    return values.to(device, non_blocking=device.type == "cuda")


def has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()  # an older torch does not say
    return device.type == "cpu" and capabilities.get("avx512_bf16", False) and not _held_below_bfloat16()


def _held_below_bfloat16() -> bool:
    """Whether the environment tells oneDNN, or torch's own kernels, to leave the CPU's newer instructions alone."""
    isa = (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "").upper()
    older = isa in ("SSE41", "AVX", "AVX512_CORE", "AVX512_CORE_VNNI") or isa.startswith("AVX2")
    return older or os.environ.get("ATEN_CPU_CAPABILITY") in ("default", "avx2")
