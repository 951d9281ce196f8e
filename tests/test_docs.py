import re
import shutil

import pytest

from engine import api, runs
from engine.errors import InputError
from engine.models.registry import MODELS
from engine.settings import TrainingSettings
from tests.helpers import ROOT


def test_the_researchers_examples_run(dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(MODELS, "sharper", MODELS["nerf"])  # so that it is taken out again
    shutil.copytree(dataset, "assets/demo")
    first, second = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/research.md").read_text(), re.S
    )
    names = {}

    exec(first, names)
    exec(second, {})

    assert names["pixels"].shape == (8, 8, 4)
    assert names["scores"][8].psnr > 18
    assert runs.read_record(tmp_path / "runs/first").settings["ipe"] is False
    assert runs.read_record(tmp_path / "runs/sharper").model == "sharper"


@pytest.mark.parametrize("budget", [{"steps": 0}, {"seconds": -1}, {"seconds": 1, "steps": 1}])
def test_a_script_gets_the_same_kind_of_error_as_the_command_line(dataset, tmp_path, budget):
    with pytest.raises(InputError, match="either seconds or steps"):
        api.train(dataset, tmp_path / "run", **budget)


def test_the_documented_path_renders(command, run, tmp_path):
    (text,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/exporting.md").read_text(), re.S)
    (tmp_path / "path.json").write_text(text)

    command("render", run, "--path", "path.json", "--size", "16x16", "--fps", 1, "--out", "frames")

    assert len(list((tmp_path / "frames").iterdir())) == 3


def test_every_setting_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    kinds = [TrainingSettings, *(kind.settings_type for kind in MODELS.values())]

    assert [
        n for kind in kinds for n in kind.model_fields if not re.search(f"`{n}[`=]", text)
    ] == []


@pytest.mark.parametrize(
    "wrong", [{"scales": [0]}, {"scales": []}, {"views": 0}, {"cone": float("nan")}]
)
def test_a_script_cannot_score_nonsense(run, wrong):
    with pytest.raises(InputError):
        api.evaluate(api.open_run(run, "cpu"), **wrong)
