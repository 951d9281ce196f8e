"""The words over the picture."""

from app.window.view import SOURCES
from engine.rendering.progressive import Outlook
from engine.rendering.views import Frame
from engine.status import SecondRun

TIMES = "\N{MULTIPLICATION SIGN}"
_GAP = "    "
_WORTH_SAYING = 1.5  # seconds


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds) if seconds < 20 else 5 * round(seconds / 5), 1)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def badge(frame: Frame, final: bool, outlook: Outlook | None) -> str:
    height, width, _ = frame.sides[0].picture.shape
    parts = ["Final" if final else "Preview", f"{width} {TIMES} {height}", f"step {frame.step:,}"]
    if outlook is not None and outlook.seconds >= _WORTH_SAYING:
        wait = duration(outlook.seconds)
        words = {
            "picture": f"final in about {wait}",
            "reference": f"{'finer ' * bool(frame.quality.reference)}reference in about {wait}",
            "next frame": f"next frame in about {wait}",
            "slow orbit": f"no shimmer: a final picture takes about {wait}",
            "pause": f"pause for the final picture (about {wait})",
        }
        parts.append(words[outlook.task])
    return _GAP.join(parts)


def side_label(frame: Frame, index: int, second: SecondRun | None) -> str:
    request, side = frame.request, frame.sides[index]
    source, samples = request.sides[index], frame.quality.reference**2
    name = SOURCES[source]
    if side.missing and source == "second" and second is not None:
        return f"{second.folder.resolve().name} ({second.model}) has no {request.buffer} buffer"
    if side.missing:
        return "No photo from here (press P)" if source == "photo" else "Choose a second run"
    if source == "second" and second is not None:
        name = f"{second.folder.resolve().name} ({second.model})"
    elif source == "photo" and request.photo is not None:
        name = f"Photo {request.photo.photo.name}"
    elif source == "reference":
        name += f", {samples} samples" if samples else ", not yet supersampled"
    if source in ("cones", "second") and request.cone != 1:
        name += f" {request.cone:g}{TIMES}"
    lines = [name]
    if side.psnr is not None:
        truth = "the photo" if request.truth == "photo" else f"the reference ({samples} samples)"
        lines.append(f"{side.psnr:.1f} dB against {truth}")
    if request.buffer != "colour" and (request.errors or request.turn is not None):
        lines.append("scores need the colour buffer")
    if side.shimmer is not None:
        lines.append(f"shimmer {side.shimmer:.2f}")
    return "\n".join(lines)
