import ast
import json
import os
import shutil
import subprocess
import sys

from tests.helpers import ROOT


def test_a_wheel_gives_a_conelight_command_with_its_shaders_and_demo(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "__pycache__")
    )
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", target, source], check=True)
    shutil.rmtree(source)

    done = subprocess.run(
        [target / "bin/conelight", "inspect", target / "assets/demo", "--json"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(target)},
        capture_output=True,
        check=True,
    )

    assert json.loads(done.stdout)["views"]["train"] > 40
    for package in ("app", "engine", "shaders"):
        wanted = [path for path in (ROOT / package).rglob("*.*") if path.suffix != ".pyc"]
        assert all((target / path.relative_to(ROOT)).exists() for path in wanted)


def importers(*libraries):
    """The folders whose modules import any of these."""
    folders = set()
    for path in [*(ROOT / "app").rglob("*.py"), *(ROOT / "engine").rglob("*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            if any(name.split(".")[0] in libraries for name in names):
                folders.add(path.parent.relative_to(ROOT).as_posix())
    return folders


def test_each_layer_keeps_to_its_libraries():
    assert importers("quadrants") == {"engine/kernels"}
    assert importers("dearpygui", "glfw", "moderngl") == {"app/window", "app/window/panels"}
    assert not any(folder.startswith("engine") for folder in importers("app"))
