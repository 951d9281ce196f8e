"""Choosing the device, and explaining a GPU that cannot be used."""

import contextlib
import functools
import os
import shutil
import subprocess
import warnings
from collections.abc import Callable, Iterator

import torch

from engine import team
from engine.errors import ConelightError, InputError

CPU_RAYS = 8000  # at a time; from 8,192, torch would wake its threads for each small operation
_MIN_KERNEL_CAPABILITY = (6, 0)  # of Quadrants
_MIN_CUDA_13_CAPABILITY = (7, 5)
_UPDATE_DRIVER = "Update the NVIDIA driver, and restart the computer."


def choose_device(name: str = "auto", warn: Callable[[str], None] = warnings.warn) -> torch.device:
    """Return this process's CUDA device, with its index, if that passes a test; or else the CPU.

    With `name` "auto", `warn` is given the cause and remedy if a GPU is present but unusable.
    With "cuda", they are raised as an InputError.
    """
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"There is no device '{name}'. Choose from: auto, cpu, cuda.")
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", team.get_cuda_index())
        if (problem := _test_cuda_device(device)) is None:
            return device
        # torchrun's processes test different GPUs, and must not choose different device types.
        is_required = name == "cuda" or team.expected_size() > 1
    else:
        problem, is_required = _explain_unavailable_cuda(), name == "cuda"
    if is_required:
        raise InputError(problem or "No NVIDIA GPU was found. Leave out --device cuda.")
    if problem is not None:
        warn(f"Using the CPU. {problem}")
    return torch.device("cpu")


@contextlib.contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise ConelightError(
            "The GPU ran out of memory. Close other programs that use it, or train with a smaller "
            "--preset, with coarser --scales such as 2,4,8, or with --device cpu."
        ) from error


def get_memory_limit(device: torch.device) -> int:
    """Return the bytes of a CUDA device's memory that torch may allocate in this process."""
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    return round(total_bytes * torch.cuda.get_per_process_memory_fraction(device))


def scale_to_memory(count: int, device: torch.device) -> int:
    """Return the chunk size `count`, reduced in proportion for a GPU with under 12 GB."""
    if device.type != "cuda":
        return count
    return min(count * get_memory_limit(device) // (12 * 2**30), count)


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Where it is emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    able = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return able and torch.backends.mkldnn.is_available()


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)})"


def _test_cuda_device(device: torch.device) -> str | None:
    """Return why `device` cannot run a torch operation and a kernel, or None if it can."""
    if torch.version.hip is not None:
        return (
            "This torch is a ROCm build, and Conelight's kernels support only NVIDIA GPUs. With an "
            f"NVIDIA card, run: {_format_install_command('cu132')} Otherwise pass --device cpu."
        )
    name, capability = "The GPU", _MIN_CUDA_13_CAPABILITY
    try:
        # torch warns at length about an unsupported card, which the result explains.
        with warnings.catch_warnings(action="ignore"):
            name = torch.cuda.get_device_name(device)
            capability = torch.cuda.get_device_capability(device)
        if capability < _MIN_KERNEL_CAPABILITY:
            return (
                f"{name} has compute capability {_format_capability(capability)}, and the kernels "
                f"need {_format_capability(_MIN_KERNEL_CAPABILITY)} or later. Pass --device cpu."
            )
        _run_torch_operation(device)
    except RuntimeError as error:
        remedy = _get_torch_remedy(error, capability)
        return f"{name} cannot run torch ({_get_first_line(error)}). {remedy}"
    # torchrun trains only models that have no kernels, and Quadrants could use only device 0.
    if team.expected_size() == 1:
        from engine.kernels.self_test import run_self_test

        try:
            run_self_test(device)
        except (RuntimeError, OSError) as error:
            return f"{name} cannot run the kernels ({_get_first_line(error)}). {_UPDATE_DRIVER}"
    return None


def _run_torch_operation(device: torch.device) -> None:
    """Reading the result back makes an asynchronous failure raise here."""
    torch.ones(2, device=device).sum().item()


def _get_torch_remedy(error: RuntimeError, capability: tuple[int, int]) -> str:
    if "out of memory" in str(error) or "busy" in str(error):
        return "Close other programs that use it, or choose another with CUDA_VISIBLE_DEVICES."
    if "no kernel image" not in str(error):
        return _UPDATE_DRIVER
    build = "cu126" if capability < _MIN_CUDA_13_CAPABILITY else "cu132"
    return (
        f"This torch has no code for compute capability {_format_capability(capability)}. "
        f"Run: {_format_install_command(build)}"
    )


def _explain_unavailable_cuda() -> str | None:
    """Return why torch cannot reach the NVIDIA card, or None if there is no such card."""
    if (name := _query_nvidia_card()) is None:
        return None
    if torch.version.cuda is None:
        command = _format_install_command("cu132")
        return f"{name} is idle, because this torch was built without CUDA. Run: {command}"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return f"{name} is hidden by CUDA_VISIBLE_DEVICES. Unset that variable to use it."
    return (
        f"{name} is idle, because torch cannot start CUDA {torch.version.cuda} on it. Update the "
        f"NVIDIA driver, or for an older driver run: {_format_install_command('cu126')}"
    )


def _query_nvidia_card() -> str | None:
    tool = shutil.which("nvidia-smi")
    if tool is None:
        return None
    query = [tool, "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.run(query, capture_output=True, text=True, timeout=5, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        # The driver's tool is installed but fails, as after an update without a restart.
        return "The NVIDIA card"
    return next(iter(names.splitlines()), None)


def _format_install_command(cuda_build: str) -> str:
    version = torch.__version__.partition("+")[0]
    index_url = f"https://download.pytorch.org/whl/{cuda_build}"
    return f"pip install --force-reinstall torch=={version} --index-url {index_url}"


def _format_capability(capability: tuple[int, int]) -> str:
    return ".".join(map(str, capability))


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
