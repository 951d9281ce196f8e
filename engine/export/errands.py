"""The exports that a window asks of its worker. Each ends with what to tell the user."""

from collections.abc import Callable, Sequence
from pathlib import Path

from engine.export.mesh import MeshOutput, export_mesh
from engine.export.views import Output, export_views, write_screenshot
from engine.geometry.crop import Crop
from engine.jobs import Job, stage
from engine.rendering.comparison import FILED_REFERENCE, Comparison
from engine.rendering.views import Frame, Quality, ViewRequest
from engine.training.session import Session

Errand = Callable[[Session, Comparison], Job[str]]


def screenshot(request: ViewRequest, shown: Frame | None, folder: Path, divider: int) -> Errand:
    """`divider` is the screen's column at which a second side starts."""

    def errand(session: Session, subject: Comparison) -> Job[str]:
        frame = shown
        if not (frame and frame.final and (frame.request, frame.step) == (request, session.step)):
            quality = Quality(reference=FILED_REFERENCE if request.shows_reference else 0)
            job = Comparison(subject.model, subject.second).draw(request, quality, session.step)
            frame = yield from stage(job, "Rendering the screenshot", 0, 1)
        return f"Saved {write_screenshot(frame, divider, folder, session.folder.resolve().name)}."

    return errand


def views(requests: Sequence[ViewRequest], output: Output) -> Errand:
    def errand(_: Session, subject: Comparison) -> Job[str]:
        job = export_views(subject, requests, output)
        yield from stage(job, f"Rendering {output.path.name}", 0, 1)
        return f"Saved {output.path}."

    return errand


def mesh(crop: Crop | None, output: MeshOutput) -> Errand:
    def errand(session: Session, _: Comparison) -> Job[str]:
        photos = yield from session.photo_cameras()
        job = export_mesh(session.model, photos, crop, output)
        triangles = yield from stage(job, f"Making {output.path.name}", 0, 1)
        return f"Saved {output.path}, of {triangles:,} triangles."

    return errand
