import engine  # noqa: F401, I001  (sets torch's environment, so it comes first)
import json
import shutil
import subprocess

import pytest
import torch
from hypothesis import settings

from app.cli import main
from engine.worker import Worker
from tests import balls, lit, room
from tests.helpers import CPU, train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

_NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = pytest.param("cuda", marks=[pytest.mark.gpu, _NO_GPU])


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Solved poses go here, and not among the user's."""
    folder = tmp_path_factory.getbasetemp() / "cache"
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: folder)
    return folder


@pytest.fixture(autouse=True, scope="session")
def config(tmp_path_factory):
    """Likewise the window's preferences, in any process that the tests start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Shared: copy it before changing it."""
    return balls.write_dataset(tmp_path_factory.mktemp("data") / "balls")


@pytest.fixture
def own_dataset(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "balls")


@pytest.fixture(scope="session")
def run(dataset, tmp_path_factory):
    """A trained run. Shared: copy it before changing it."""
    return train(dataset, tmp_path_factory.mktemp("runs") / "run", CPU, steps=300).folder


@pytest.fixture
def own_run(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


@pytest.fixture(scope="session")
def capture(tmp_path_factory):
    """Shared: copy it before changing it."""
    return room.write_dataset(tmp_path_factory.mktemp("data") / "room")


@pytest.fixture
def own_capture(capture, tmp_path):
    return shutil.copytree(capture, tmp_path / "room")


@pytest.fixture(scope="session")
def lit_dataset(tmp_path_factory):
    """Shared: copy it before changing it."""
    return lit.write_dataset(tmp_path_factory.mktemp("data") / "lit")


@pytest.fixture(scope="session")
def lit_run(lit_dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "lit"
    return train(lit_dataset, folder, CPU, steps=300, model="nervgrid", patch_resolution=24).folder


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs a command in a scratch folder. Gives its output, or its message if it must fail."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        out, err = capfd.readouterr()
        return err if status else json.loads(out) if "--json" in arguments else out

    return call


@pytest.fixture(scope="session")
def screen():
    line = ["Xvfb", "-displayfd", "1", "-noreset", "-screen", "0", "1400x900x24"]
    server = subprocess.Popen(line, stdout=subprocess.PIPE, text=True)
    with server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        yield
        server.terminate()


@pytest.fixture
def worker():
    worker = Worker()
    yield worker
    worker.stop()
