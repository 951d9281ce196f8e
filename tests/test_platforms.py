"""Behaviour that particular operating systems and desktops need, reproduced on any."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from app.window.pacing import Pacer
from engine import folders, keepsakes, runs
from engine.errors import ConelightError
from engine.history import read_metrics
from engine.jobs import finish
from tests.driver import MARKS
from tests.helpers import MAIN, ROOT, resumed, wait_for

WAYLAND_VARIABLES = {"XDG_SESSION_TYPE": "wayland", "WAYLAND_DISPLAY": "wayland-0"}
# Opens the window on a run, and prints whether glfw was imported once a final image is shown.
WINDOW_SCRIPT = """
import sys
from unittest import mock
from app.window import desktop
from tests.driver import window_on

with mock.patch.object(desktop, "sys", mock.Mock(platform=sys.argv[2])):
    with window_on(sys.argv[1], "--fresh") as driver:
        assert driver.final().std() > 10
print("glfw" in sys.modules)
"""


@MARKS[0]
@MARKS[1]
@pytest.mark.parametrize(
    ("platform", "variables", "imports_glfw"),
    [("linux", WAYLAND_VARIABLES, "True"), ("darwin", {}, "False")],
    ids=["wayland", "macos"],
)
def test_the_window_opens(screen, run, platform, variables, imports_glfw):
    # The driver's own imports must not choose glfw's library, so this needs a new process.
    environment = {key: value for key, value in os.environ.items() if "PYGLFW" not in key}
    line = [sys.executable, "-c", WINDOW_SCRIPT, run, platform]

    result = subprocess.run(
        line, cwd=ROOT, env=environment | variables, capture_output=True, text=True
    )

    assert result.returncode == 0, result.stderr
    assert result.stdout.strip() == imports_glfw


@MARKS[1]
def test_wayland_without_xwayland_is_explained(run):
    environment = {key: value for key, value in os.environ.items() if key != "DISPLAY"}

    result = subprocess.run(
        [*MAIN, run], env=environment | WAYLAND_VARIABLES, capture_output=True, text=True
    )

    assert result.returncode == 2
    assert "enable XWayland" in result.stderr


def test_frames_are_not_skipped_if_the_pointer_cannot_be_polled(monkeypatch):
    pacer, timeouts = Pacer(lambda: None), []
    pacer.wait(awaiting=False, settling=True)
    monkeypatch.setattr(pacer._wake, "wait", timeouts.append)

    pacer.wait(awaiting=False, settling=False)

    assert len(timeouts) == 1
    assert timeouts[0] <= 1 / 40


def refuse_replacements(monkeypatch, refusal_count):
    """Make `os.replace` fail as on Windows, `refusal_count` times for each target."""
    replace, counts = os.replace, {}

    def replace_or_refuse(source, target):
        counts[target] = counts.get(target, 0) + 1
        if counts[target] <= refusal_count:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_or_refuse)
    return counts


def test_saves_survive_a_briefly_refused_replace(own_run, monkeypatch):
    counts = refuse_replacements(monkeypatch, 3)
    session = resumed(own_run)

    finish(session.save_as(copy := own_run.with_name("copy")))
    keepsakes.write_crop(copy, crop := session.model.scene.whole())

    assert {Path(path).name for path in counts} == {"run.json", "metrics.jsonl", "crop.json"}
    assert runs.read_record(copy).step == read_metrics(copy, 303)[-1].step == 303
    assert keepsakes.read_crop(copy) == crop


def test_a_replace_that_stays_refused_keeps_the_last_save(own_run, monkeypatch):
    session = resumed(own_run)
    refuse_replacements(monkeypatch, 10**9)
    monkeypatch.setattr(folders, "_REPLACE_TIMEOUT_SECONDS", 0.05)

    with pytest.raises(ConelightError, match=r"Cannot save to .*Access is denied"):
        finish(session.save())

    assert runs.read_weights(own_run)[0].step == 300


@pytest.mark.skipif(sys.platform != "linux", reason="uses a FIFO and /proc")
def test_a_subprocess_has_no_input_pipe_and_exits_with_its_parent(tmp_path):
    os.mkfifo(fifo := tmp_path / "input.npz")  # opening it blocks the task indefinitely
    script = (
        "import sys; from engine.apart.process import run_apart; "
        "list(run_apart('write', 'Writing', sys.argv[1], sys.argv[1]))"
    )
    with subprocess.Popen([sys.executable, "-c", script, fifo], cwd=ROOT) as parent:
        try:
            children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
            child = Path("/proc", wait_for(lambda: children.read_text().strip()))
            wait_for(lambda: b"engine.apart" in (child / "cmdline").read_bytes())
            time.sleep(0.5)
            assert (child / "fd/0").readlink() == Path(os.devnull)
        finally:
            parent.kill()

    wait_for(lambda: not (child / "fd/0").exists(), seconds=30)
