import json
import math
import sys
import time
from pathlib import Path

import torch

from engine.geometry.bounds import Box
from engine.geometry.cameras import Camera
from engine.geometry.cones import Cones
from engine.jobs import Progress, finish
from engine.rendering.evaluation import evaluate
from engine.rendering.views import ViewRequest
from engine.scene import Scene
from engine.training.plan import make_plan
from engine.training.schedule import Budget
from engine.training.session import Session
from tests import lit

CPU = torch.device("cpu")
ROOT = Path(__file__).parents[1]
MAIN = [sys.executable, str(ROOT / "main.py")]


def starting(dataset, folder, device=CPU, steps=None, model="mipgrid", **changes):
    budget = None if steps is None else Budget(steps, in_steps=True)
    changes = {"rays": 2048 if model.endswith("grid") else 16} | changes
    plan = make_plan(dataset, device, budget, model=model, preset="small", changes=changes)
    return Session.start(plan, folder)


def train(dataset, folder, device=CPU, steps=20, **changes):
    session = finish(starting(dataset, folder, device, steps, **changes))
    finish(session.train())
    session.close()
    return session


def held_out_psnr(session, scale=1):
    views = session.load_dataset().split("test")
    return finish(evaluate(session.model, views, [scale]))[scale].psnr


def make_cones(origins, directions, radii, near, far):
    """Their pixels are level squares, a hundredth of a unit across at a t of 1."""
    parts = [
        torch.as_tensor(p, dtype=torch.float32) for p in (origins, directions, radii, near, far)
    ]
    right = torch.linalg.cross(parts[1], torch.tensor([[0.1, 0.2, 1.0]]))
    axes = torch.stack([right, torch.linalg.cross(parts[1], right)], dim=1)
    return Cones(*parts, 0.01 * torch.nn.functional.normalize(axes, dim=-1))


def analytic_scene():
    """Around the shapes in `tests.lit`."""
    pose = tuple(map(tuple, lit.look_at((0.9, -2.4, 2.0), (0, 0, -0.2))[:3].tolist()))
    focal = lit.SIZE / (2 * math.tan(lit.ANGLE / 2))
    camera = Camera(lit.SIZE, lit.SIZE, (focal, focal), (lit.SIZE / 2, lit.SIZE / 2), pose)
    box = Box((-1.0, -1.0, -0.65), (1.0, 1.0, 0.5))
    return Scene(box, (0, 0, 1), camera, 3.3, 3.3 / focal, (1,), "linear", True)


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def wait_for(condition, seconds=90):
    """The limit only ends a hang; it is no measure of speed."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def resumed(folder, steps=3):
    session = Session.open(folder, CPU)
    finish(session.resume(Budget(1000, in_steps=True)))
    for _ in range(steps):
        finish(session.train_step())
    return session


def opening(folder):
    yield Progress("Opening", 0)
    return Session.open(folder, CPU)


def look(worker, scale=1, buffer="colour"):
    camera = wait_for(lambda: worker.status.run).scene.camera
    request = ViewRequest(camera, scale, buffer, 1.0, (1, 1, 1))
    worker.show(request)
    wait_for(lambda: worker.frame and worker.frame.request == request and worker.frame.final)
    return request
