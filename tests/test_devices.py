"""Choosing a device, with torch's view of the GPU mocked."""

import subprocess

import pytest
import torch

from engine import api, devices
from engine.devices import scale_to_memory
from engine.errors import InputError
from engine.kernels import self_test
from tests.helpers import CPU


def make_raiser(error):
    def raise_error(*_):
        raise error

    return raise_error


@pytest.fixture
def idle_card(monkeypatch):
    result = subprocess.CompletedProcess([], 0, stdout="NVIDIA Example 9000\n")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    monkeypatch.setattr(devices.subprocess, "run", lambda *_, **__: result)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def tested_devices(monkeypatch):
    """Mocks four working GPUs, and lists the tests that are run on them."""
    calls = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "NVIDIA Example 9000")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
    monkeypatch.setattr(devices, "_run_torch_operation", lambda d: calls.append(f"torch {d}"))
    monkeypatch.setattr(self_test, "run_self_test", lambda d: calls.append(f"kernel {d}"))
    return calls


def set_torchrun_variables(monkeypatch, rank, process_count):
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        monkeypatch.setenv(name, str(process_count))


def assert_falls_back(pattern):
    """Assert that `auto` warns and uses the CPU, and that `cuda` fails with the same text."""
    messages = []
    assert devices.choose_device("auto", messages.append) == CPU
    with pytest.raises(InputError, match=pattern) as raised:
        devices.choose_device("cuda")
    assert messages == [f"Using the CPU. {raised.value}"]


@pytest.mark.parametrize(("cuda_version", "remedy"), [(None, "whl/cu132"), ("13.0", "driver")])
def test_an_idle_card_gets_a_remedy(idle_card, monkeypatch, cuda_version, remedy):
    monkeypatch.setattr(torch.version, "cuda", cuda_version)

    assert_falls_back(f"Example 9000 is idle.*{remedy}")


def test_no_card_gets_no_warning(idle_card, monkeypatch):
    monkeypatch.setattr(devices.shutil, "which", lambda _: None)

    assert devices.choose_device("auto", pytest.fail) == CPU


def test_a_gpu_is_chosen_with_its_index_after_both_tests(tested_devices):
    assert devices.choose_device("auto", pytest.fail) == torch.device("cuda", 0)
    assert tested_devices == ["torch cuda:0", "kernel cuda:0"]


def test_choosing_the_cpu_does_not_touch_the_gpu(tested_devices):
    assert devices.choose_device("cpu", pytest.fail) == CPU
    assert tested_devices == []


@pytest.mark.parametrize(
    ("capability", "message", "pattern"),
    [
        ((5, 0), "", "compute capability 5.0, and the kernels need 6.0"),
        ((6, 1), "CUDA error: no kernel image is available\nTraceback", "6.1.*whl/cu126"),
        ((8, 6), "CUDA error: out of memory", "Close other programs"),
        ((8, 6), "The NVIDIA driver on your system is too old", "too old.*Update the NVIDIA"),
    ],
)
def test_a_failed_torch_operation_is_explained(
    tested_devices, monkeypatch, capability, message, pattern
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(devices, "_run_torch_operation", make_raiser(RuntimeError(message)))

    assert_falls_back(pattern)


def test_a_rocm_build_is_explained(tested_devices, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")

    assert_falls_back("ROCm build")


def test_a_failed_kernel_is_explained_to_a_script(tested_devices, monkeypatch, run):
    monkeypatch.setattr(self_test, "run_self_test", make_raiser(RuntimeError("unsupported PTX")))

    assert_falls_back("cannot run the kernels .unsupported PTX.*Update the NVIDIA driver")
    with pytest.warns(UserWarning, match="Using the CPU"):
        assert api.open_run(run).model.device == CPU


def test_the_self_test_detects_a_wrong_sum(monkeypatch):
    self_test.run_self_test(CPU)
    monkeypatch.setattr(self_test, "sum_values", lambda values, total: total.add_(values[0]))

    with pytest.raises(RuntimeError, match="returned 1, not 1024"):
        self_test.run_self_test(CPU)


def test_each_torchrun_process_gets_its_own_gpu_or_fails(tested_devices, monkeypatch):
    set_torchrun_variables(monkeypatch, rank=2, process_count=4)
    assert devices.choose_device() == torch.device("cuda", 2)
    assert tested_devices == ["torch cuda:2"]

    monkeypatch.setattr(devices, "_run_torch_operation", make_raiser(RuntimeError("busy")))
    with pytest.raises(InputError, match="busy"):
        devices.choose_device()

    set_torchrun_variables(monkeypatch, rank=2, process_count=5)
    with pytest.raises(InputError, match="5 processes need a GPU each"):
        devices.choose_device()


@pytest.mark.parametrize(("gigabytes", "expected"), [(4, 100), (12, 300), (80, 300)])
def test_chunks_shrink_with_a_small_gpus_memory(monkeypatch, gigabytes, expected):
    monkeypatch.setattr("engine.devices.get_memory_limit", lambda _: gigabytes * 2**30)

    assert scale_to_memory(300, torch.device("cuda", 0)) == expected
    assert scale_to_memory(300, torch.device("cpu")) == 300
