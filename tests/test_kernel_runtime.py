"""The kernel compiler's back end, and its cache after each way of exiting."""

import os
import signal
import subprocess
import sys
import time

import pytest
import torch

from engine import api
from engine.kernels import runtime
from engine.kernels.self_test import run_self_test
from tests.conftest import CUDA
from tests.helpers import CPU, ROOT

# A command that compiles one small kernel, and then runs the statement under test.
SCRIPT = """
import signal, sys, types
from app import cli

def run(_options):
    import torch
    from engine.errors import InputError
    from engine.kernels.self_test import run_self_test
    run_self_test(torch.device("cpu"))
    {statement}

sys.modules["app.commands.inspect"] = types.SimpleNamespace(run=run)
sys.exit(cli.main(["inspect", "."]))
"""


def run_command(cache_directory, statement):
    line = [sys.executable, "-c", SCRIPT.format(statement=statement)]
    environment = os.environ | {"QD_OFFLINE_CACHE_FILE_PATH": str(cache_directory)}
    return subprocess.run(line, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("return 0", 0),
        ("raise InputError('bad input')", 2),
        ("signal.raise_signal(signal.SIGINT)", 128 + signal.SIGINT),
        ("signal.raise_signal(signal.SIGTERM)", 128 + signal.SIGTERM),
        ("from app.commands.view import _exit_immediately; _exit_immediately(7)", 7),
    ],
    ids=["success", "error", "interrupt", "terminate", "window with a busy worker"],
)
def test_cache_is_written_at_exit(tmp_path, statement, status):
    result = run_command(tmp_path, statement)

    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    assert list(tmp_path.rglob("*.qdc"))


def test_a_killed_process_does_not_disable_the_cache(tmp_path):
    lock_path = tmp_path / "kernel_compilation_manager/qdcache.lock"
    lock_path.parent.mkdir()
    lock_path.touch()
    os.utime(lock_path, (time.time() - 3600,) * 2)

    run_command(tmp_path, "return 0")

    assert list(tmp_path.rglob("*.qdc"))


def test_an_unwritable_cache_is_not_an_error(tmp_path):
    (tmp_path / "file").touch()

    result = run_command(tmp_path / "file/cache", "return 0")

    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_opening_a_run_leaves_the_back_end_alone(run, monkeypatch):
    monkeypatch.setattr(runtime, "_backend", "cuda")

    api.open_run(run, "cpu")

    assert runtime._backend == "cuda"


def test_a_launch_selects_its_own_back_end():
    runtime.shut_down_backend()
    runtime._backend = "cuda"

    run_self_test(CPU)

    assert runtime._backend == "cpu"


@pytest.mark.parametrize("device_name", [CUDA])
def test_runs_on_two_devices_render_alternately(run, device_name):
    sessions = [api.open_run(run, name) for name in (device_name, "cpu")]
    camera = sessions[0].model.scene.camera

    first, on_cpu, again = (api.render(sessions[index], camera) for index in (0, 1, 0))

    assert torch.equal(first, again)
    assert (first.cpu() - on_cpu).square().mean().sqrt() < 1e-3


@pytest.mark.parametrize("device_name", [CUDA])
def test_a_kernel_is_ordered_with_the_current_stream(device_name):
    device = torch.device(device_name, 0)
    run_self_test(device)

    with torch.cuda.stream(torch.cuda.Stream(device)):
        torch.cuda._sleep(10**8)  # a kernel on another stream would run before its input is filled
        run_self_test(device)
