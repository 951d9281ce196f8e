"""The code that the kernels compile to for CUDA, recorded by a stub driver. No GPU is used."""

import importlib
import importlib.util
import os
import pkgutil
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import engine.kernels
from engine.kernels.runtime import Kernel
from tests.helpers import ROOT

pytestmark = pytest.mark.ptx

KERNEL_NAMES = sorted(
    name
    for module in pkgutil.iter_modules(engine.kernels.__path__, "engine.kernels.")
    for name, value in vars(importlib.import_module(module.name)).items()
    if isinstance(value, Kernel)
)
SCATTER_NAMES = ("scatter_density", "scatter_features", "scatter_slopes")
ATOMIC_ADD = re.compile(r"\b(?:atom|red)\.[\w.]*add\.f32\b")
GLOBAL_FLOAT_STORE = re.compile(r"\bst(?:\.global)?(?:\.v[24])?\.[bf]32\b")


def get_package_directory(name):
    spec = importlib.util.find_spec(name)
    return spec and Path(spec.origin).parent


@pytest.fixture(scope="module")
def driver_directory(tmp_path_factory):
    """A directory with the stub as `libcuda.so.1` alone, as WSL and containers have the driver."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the stub driver needs Linux on x86-64")
    if (compiler := shutil.which("gcc")) is None:
        pytest.skip("the stub driver needs gcc")
    directory = tmp_path_factory.mktemp("driver")
    (library,) = get_package_directory("quadrants").glob("_lib/core/*.so")
    symbols = set(re.findall(rb"\0(cu[A-Z]\w+)(?=\0)", library.read_bytes()))
    defaults = (b"__attribute__((weak)) int %b() { return 0; }\n" % name for name in symbols)
    (directory / "defaults.c").write_bytes(b"".join(defaults))
    sources = (ROOT / "tests/cuda_stub/driver.c", directory / "defaults.c")
    options = ("-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", directory / "libcuda.so.1")
    subprocess.run([compiler, *options, *sources], check=True)
    return directory


def run_with_stub(driver_directory, output_directory, *arguments, **variables):
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(driver_directory),
        "QD_OFFLINE_CACHE_FILE_PATH": str(output_directory / "cache"),
        "STUB_PTX_DIRECTORY": str(output_directory),
        **variables,
    }
    line = [sys.executable, *arguments]
    result = subprocess.run(line, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def ptx_paths(driver_directory, tmp_path_factory):
    """Each kernel's PTX file, by its name."""
    directory = tmp_path_factory.mktemp("ptx")
    run_with_stub(driver_directory, directory, "-m", "tests.cuda_stub.launch_kernels")
    paths = directory.glob("*.ptx")
    matches = {path: re.search(r"\.entry (\w+?)_c\d+_", path.read_text()) for path in paths}
    return {match[1]: path for path, match in matches.items() if match}


def test_every_kernel_compiles(ptx_paths):
    assert sorted(ptx_paths) == KERNEL_NAMES


@pytest.mark.parametrize("name", SCATTER_NAMES)
def test_scatter_kernel_writes_gradients_only_atomically(ptx_paths, name):
    # Each top-level loop is an entry of its own, and the last one scatters.
    scatter_loop = ptx_paths[name].read_text().split(".entry")[-1]

    # Four rows of the stencil at each of eight levels.
    assert len(ATOMIC_ADD.findall(scatter_loop)) >= 4 * 8
    assert GLOBAL_FLOAT_STORE.findall(scatter_loop) == []


def test_only_accumulating_kernels_have_atomics(ptx_paths):
    """A new kernel that accumulates must join `SCATTER_NAMES`, so that it is checked too."""
    names = {name for name, path in ptx_paths.items() if ATOMIC_ADD.search(path.read_text())}

    assert names == {*SCATTER_NAMES, "sum_values"}
    assert GLOBAL_FLOAT_STORE.search(ptx_paths["gather_features"].read_text())


@pytest.mark.parametrize("name", KERNEL_NAMES)
def test_kernel_has_no_double_precision_arithmetic(ptx_paths, name):
    """Consumer cards run float64 at 1/32 of float32's rate, or less."""
    assert re.findall(r"\w+(?:\.\w+)*\.f64\b", ptx_paths[name].read_text()) == []


@pytest.mark.parametrize("name", KERNEL_NAMES)
def test_kernel_assembles(ptx_paths, name, tmp_path):
    triton = get_package_directory("triton")  # torch's CUDA build brings a ptxas with it
    bundled = triton and shutil.which("ptxas", path=triton / "backends/nvidia/bin")
    if (assembler := bundled or shutil.which("ptxas")) is None:
        pytest.skip("needs ptxas, from triton or the CUDA toolkit")

    line = [assembler, "-arch=sm_75", "-O1", "-o", tmp_path / "kernel.cubin", ptx_paths[name]]
    result = subprocess.run(line, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr


def test_cpu_kernels_run_after_the_driver_rejects_cuda_ones(driver_directory, tmp_path):
    script = """
import torch
from engine.kernels import runtime
from engine.kernels.self_test import run_self_test
try:
    runtime._initialise_backend(torch.device("cuda"))
except RuntimeError as error:
    print(error)
run_self_test(torch.device("cpu"))
"""

    output = run_with_stub(driver_directory, tmp_path, "-c", script, STUB_REJECT_PTX="1")

    assert "rejected PTX" in output
