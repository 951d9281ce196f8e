"""Runs, camera paths and light rigs that format 1's release saved. See `fixtures/format_1`."""

import json
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import OpenEXR
import pytest
import torch
from safetensors.torch import load_file

from app.window.memory import Memory
from app.window.view import ViewStore
from engine import api, keepsakes
from engine.jobs import finish
from engine.rendering.frames import buffers_of
from engine.training.schedule import Budget

FIXTURES = Path(__file__).parent / "fixtures/format_1"
DATASET_BY_RUN = {
    "mipgrid": "spheres",
    "mipgrid-unbounded": "photos",
    "nervgrid": "lit",
    "nervgrid-unbounded": "photos",
    "nerf": "spheres",
    "mipnerf": "forward",
    "nerv": "lit",
}
pytestmark = pytest.mark.parametrize("name", DATASET_BY_RUN)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    for path in FIXTURES.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(directory, filter="data")
    return directory


def read_exr(path):
    with OpenEXR.File(str(path), separate_channels=True) as file:
        channels = file.channels()
        return np.stack([channels[name].pixels for name in sorted(channels)]).astype(np.float64)


def assert_contains(actual, expected, path=""):
    """Assert that every value in the JSON document `expected` is in `actual` too."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, f"{path}[{index}]")
    else:
        assert actual == pytest.approx(expected, abs=1e-9), path


def test_run_renders_its_reference_images(name, root, command, tmp_path, device):
    references = root / "references" / name
    for output, arguments in json.loads((references / "arguments.json").read_text()).items():
        resolved = [root / each if each.endswith(".json") else each for each in arguments]
        line = ["--out", tmp_path / output, "--device", device.type, *resolved]
        command("render", root / "runs" / name, *line)

    reference_paths = sorted(references.rglob("*.exr"))
    assert len(reference_paths) >= 6
    for path in reference_paths:
        expected, actual = read_exr(path), read_exr(tmp_path / path.relative_to(references))
        assert expected.std() > 0.02, f"{path.name} is too uniform to show a change"
        # 60 dB. Rounding differs between processors, and can change which samples are shaded.
        assert np.sqrt(np.mean((actual - expected) ** 2)) < 1e-3 * expected.max(), path.name


def test_run_is_saved_again_with_every_value(name, root, tmp_path):
    source = root / "runs" / name
    expected = json.loads((source / "run.json").read_text())
    save_index = expected.pop("save")
    assert expected.pop("format_version") == 1
    session = api.open_run(source, "cpu")

    finish(session.save_as(tmp_path / "copy"))

    actual = json.loads((tmp_path / "copy/run.json").read_text())
    assert_contains(actual, expected)
    (weights_path,) = (tmp_path / "copy").glob("weights-*.safetensors")
    weights = load_file(weights_path)
    for key, tensor in load_file(source / f"weights-{save_index}.safetensors").items():
        assert torch.equal(weights[key], tensor), key
    assert (tmp_path / "copy/metrics.jsonl").read_text() == (source / "metrics.jsonl").read_text()


def test_viewer_files_are_restored_and_saved_again(name, root, tmp_path):
    source, notices = root / "runs" / name, []
    session = api.open_run(source, "cpu")
    store = ViewStore(session.model.scene, session.relights)
    status = SimpleNamespace(
        folder=source, record=session.record, buffers=buffers_of(session.model)
    )

    Memory(store, status, notices.append).keep(tmp_path, now=True)

    assert notices == []
    assert (store.view.scale, store.view.buffer, store.view.tone.curve) == (2, "depth", "filmic")
    assert [keyframe.shot.cone for keyframe in store.path.path.keyframes] == [1.0, 2.0]
    saved_files = [file_name for file_name in keepsakes.FILES if (source / file_name).exists()]
    assert len(saved_files) == 3 + session.relights
    for file_name in saved_files:
        actual, expected = (
            json.loads((each / file_name).read_text()) for each in (tmp_path, source)
        )
        assert_contains(actual, expected, file_name)


def test_run_resumes_from_its_optimiser_state(name, root, tmp_path, device):
    directory = shutil.copytree(root / "runs" / name, tmp_path / "run")
    (optimiser_path,) = directory.glob("optimiser-*.safetensors")
    session = api.open_run(directory, device.type)
    saved_step = session.step
    saved_weights = [parameter.detach().clone() for parameter in session.model.parameters()]

    finish(session.reading_dataset(root / "datasets" / DATASET_BY_RUN[name]))
    saved_psnr = api.evaluate(session, [1], split="train", views=2)[1].psnr
    finish(session.resume(Budget(4, in_steps=True)))
    state = session.trainer.state()
    for key, tensor in load_file(optimiser_path).items():
        assert torch.equal(state[key].cpu(), tensor), key
    finish(session.train())
    session.close()

    reopened = api.open_run(directory, device.type)
    assert reopened.step == saved_step + 4
    assert not all(map(torch.equal, reopened.model.parameters(), saved_weights))
    psnr = api.evaluate(reopened, [1], split="train", views=2)[1].psnr
    assert psnr == pytest.approx(saved_psnr, abs=1.0)
