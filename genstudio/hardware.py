"""Which device to compute on, and in which precision."""

import ctypes
import platform
from typing import Literal

import torch

from genstudio.errors import StudioError, one_line

Precision = Literal["auto", "bf16", "fp32"]


def pick_device(name: str | None = None) -> torch.device:
    """The named device, or else CUDA, an Apple GPU or the CPU, whichever is present first."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise StudioError(f"the device {name!r} cannot be used: {one_line(error)[:120]}") from None


def has_fast_bf16(device: torch.device) -> bool:
    """Whether bf16 runs in hardware. Emulated, it is slower than fp32."""
    if device.type == "cpu":
        return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def has_fast_int8(device: torch.device) -> bool:
    """Whether int8 products beat bf16 ones by more than quantising costs. With AMX, bf16 is fast enough."""
    return device.type == "cpu" and has_fast_bf16(device) and not torch.cpu._is_amx_tile_supported() and exact_int8()


def exact_int8() -> bool:
    """Where oneDNN is kept from using VNNI, its sums of int8 products saturate."""
    largest = torch.full((32, 64), 127, dtype=torch.int8)
    return bool((torch._int_mm(largest, largest.T) == 64 * 127**2).all())


def pick_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    bf16 = precision == "bf16" or (precision == "auto" and has_fast_bf16(device))
    return torch.bfloat16 if bf16 else torch.float32


def free_memory(device: torch.device) -> int:
    """In bytes."""
    import psutil

    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def keep_freed_memory(training: bool = False) -> None:
    """Have glibc reuse large blocks. By default it returns them, and each step or batch faults them all in again.

    A training step frees and wants again gigabytes, in blocks above the largest threshold that glibc takes.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, most_maps, mallopt = -1, -3, -4, ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 2**25)
        mallopt(trim_threshold, 2**31 - 1 if training else 2**29)
        mallopt(most_maps, 0 if training else 2**16)
