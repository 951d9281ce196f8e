"""The cone of a clicked pixel: its samples, their weights, and what it filters out."""

import dearpygui.dearpygui as dpg
import numpy as np

from app.window.captions import TIMES
from app.window.scaling import px
from app.window.theme import ACCENT, MUTED, PANEL, TEXT, WARM, Colour, Theme
from app.window.view import ViewStore
from app.window.widgets import fixed_window, place_card, tip
from engine.models.probe import Bands, ConeProbe
from engine.rendering.probing import Probed

_WIDTH = px(420)
_CONE_HEIGHT, _WEIGHTS_HEIGHT, _BARS_HEIGHT, _LINE = px(120), px(48), px(46), px(20)
_FIGURE_HEIGHT = _CONE_HEIGHT + _WEIGHTS_HEIGHT + _BARS_HEIGHT + 4 * _LINE
_NONE = (0, 0, 0, 0)
_TIP = """\
Top: the cone from the side, with the camera to the left. Each sample is a Gaussian, drawn to \
one standard deviation and brighter with its weight. Grey lines are the pixel's edges. Depth and \
width have different scales.
Middle: each sample's share of the pixel.
Bottom: how much of each level of detail the cone sees where it stops. Sizes are in pixels of the \
photos: a grid's cell, or half a wavelength."""


class ConeCard:
    def __init__(self, store: ViewStore, theme: Theme) -> None:
        self._drawn: tuple[Probed, bool] | None = None
        self._card = fixed_window(autosize=True, show=False, tag="cone card")
        dpg.bind_item_theme(self._card, theme.card)
        dpg.push_container_stack(self._card)
        with dpg.group(horizontal=True, xoffset=_WIDTH - (px(214) if store.rig else px(158))):
            dpg.bind_item_font(dpg.add_text(tag="cone title"), theme.heading_font)
            with dpg.group(horizontal=True):
                whole = dpg.add_checkbox(tag="whole cone", label="All samples")
                tip(whole, "Show the whole cone, not just where it stops.")
                if store.rig:
                    light = dpg.add_button(
                        tag="show light",
                        label="Light",
                        callback=lambda: store.change(probe_light=True),
                    )
                    tip(light, "Show the light where this pixel lands instead.")
                dpg.add_button(
                    tag="close cone", label="Close", callback=lambda: store.change(probe=None)
                )
        dpg.add_text(tag="cone facts", color=MUTED)
        with dpg.group() as figure:
            self._canvas = dpg.add_drawlist(_WIDTH, _FIGURE_HEIGHT)
        tip(figure, _TIP)
        dpg.pop_container_stack()

    def sync(self, probed: Probed | None, room: tuple[int, int]) -> None:
        dpg.configure_item(self._card, show=probed is not None)
        if probed is None:
            return
        figure = _FIGURE_HEIGHT if len(probed.cone.depths) else _LINE
        dpg.configure_item(self._canvas, height=figure)
        pixel = [index * probed.request.view.scale for index in probed.request.pixel]
        place_card(self._card, (_WIDTH + px(32), figure + px(84)), pixel, room)
        if (state := (probed, dpg.get_value("whole cone"))) != self._drawn:
            self._drawn = state
            self._draw(*state)

    def _draw(self, probed: Probed, whole: bool) -> None:
        request, cone = probed.request, probed.cone
        kind = f"Cone {request.cone:g}{TIMES}" if request.cone else "Ray"
        dpg.set_value("cone title", "{} at pixel {}, {}".format(kind, *request.pixel))
        parts = f"{cone.cones} sub-cones, " if cone.cones > 1 else ""
        dpg.set_value(
            "cone facts", f"{parts}{len(cone.depths)} samples, opacity {cone.weights.sum():.2f}"
        )
        dpg.delete_item(self._canvas, children_only=True)
        dpg.push_container_stack(self._canvas)
        if len(cone.depths):
            depths = _depth_range(cone, whole)
            _draw_gaussians(probed, depths)
            _draw_weights(cone, depths, _CONE_HEIGHT + 4)
            _draw_bands(cone.bands, _CONE_HEIGHT + _WEIGHTS_HEIGHT + 2 * _LINE - 4)
        else:
            _text(0, 0, "It crosses only empty space, which is skipped.", TEXT)
        dpg.pop_container_stack()


def _depth_range(cone: ConeProbe, whole: bool) -> tuple[float, float]:
    kept = cone.weights >= (0 if whole else 0.02 * cone.weights.max())
    depths, reach = cone.depths[kept], 2 * cone.along[kept]
    near, far = float((depths - reach).min()), float((depths + reach).max())
    spare = max(0.08 * (far - near), 0.002 * far)
    return near - spare, far + spare


def _columns(depths: np.ndarray, shown: tuple[float, float]) -> list[float]:
    columns: list[float] = ((depths - shown[0]) * (_WIDTH / (shown[1] - shown[0]))).tolist()
    return columns


def _draw_gaussians(probed: Probed, depths: tuple[float, float]) -> None:
    request, cone, middle = probed.request, probed.cone, _CONE_HEIGHT / 2
    # Room for a cone of two pixels, so that the slider's first half is seen to widen it.
    widest = max(request.pixel_widening * depths[1] * max(request.cone, 2) / 2, cone.across.max())
    rows = 0.9 * middle / float(widest)
    dpg.draw_rectangle((0, 0), (_WIDTH, _CONE_HEIGHT), color=_NONE, fill=PANEL, rounding=4)
    for width, colour in ((request.cone, WARM), (1, MUTED)):
        near, far = (rows * width * request.pixel_widening * depth / 2 for depth in depths)
        for way in (-1, 1):
            dpg.draw_line((0, middle + way * near), (_WIDTH, middle + way * far), color=colour)
    starts, ends = (_columns(cone.depths + way * cone.along, depths) for way in (-1, 1))
    strengths = (cone.weights / max(cone.weights.max(), 1e-9)).tolist()
    heights, reaches = (middle + rows * cone.offsets).tolist(), (rows * cone.across).tolist()
    for start, end, y, reach, strength in zip(
        starts, ends, heights, reaches, strengths, strict=True
    ):
        if start < _WIDTH and end > 0:
            # A point is drawn as a dot.
            x, half_length, reach = (start + end) / 2, max((end - start) / 2, 2), max(reach, 2)
            dpg.draw_ellipse(
                (x - half_length, y - reach),
                (x + half_length, y + reach),
                color=(*ACCENT[:3], 70 + 185 * strength),
                fill=(*ACCENT[:3], 150 * strength),
            )


def _draw_weights(cone: ConeProbe, depths: tuple[float, float], top: int) -> None:
    bottom, most = top + _WEIGHTS_HEIGHT, float(cone.weights.max())
    dpg.draw_rectangle((0, top), (_WIDTH, bottom), color=_NONE, fill=PANEL, rounding=4)
    for x, weight in zip(_columns(cone.depths, depths), cone.weights.tolist(), strict=True):
        peak = bottom - 1 - (_WEIGHTS_HEIGHT - 4) * weight / max(most, 1e-9)
        dpg.draw_line((x, bottom), (x, peak), color=ACCENT, thickness=2)
    _text(0, bottom + 2, f"depth {depths[0]:.4g}", MUTED)
    _text(_WIDTH / 2, bottom + 2, f"weights up to {most:.2g}", MUTED, anchor=0.5)
    _text(_WIDTH, bottom + 2, f"{depths[1]:.4g}", MUTED, anchor=1)


def _draw_bands(groups: tuple[Bands, ...], top: int) -> None:
    """A bar for each band, with a bar's gap between groups."""
    pitch = _WIDTH / (sum(len(group.gains) + 1 for group in groups) - 1)
    left, bottom = 0.0, top + _LINE + _BARS_HEIGHT
    for group in groups:
        _text(left, top, f"{group.name} seen", TEXT)
        for index, (size, gain) in enumerate(zip(group.sizes, group.gains, strict=True)):
            for share, colour in ((1, PANEL), (gain, WARM)):
                corner = (left + 2, bottom - share * _BARS_HEIGHT)
                dpg.draw_rectangle(corner, (left + pitch - 2, bottom), color=_NONE, fill=colour)
            if pitch > px(30) or index % 2:
                label = (
                    f"{size:.0f}" if size >= 9.5 else f"{size:.2g}" if size >= 1 else f"{size:.1g}"
                )
                _text(left + pitch / 2, bottom + 2, label.removeprefix("0"), MUTED, anchor=0.5)
            left += pitch
        left += pitch


def _text(x: float, y: float, text: str, colour: Colour, anchor: float = 0) -> None:
    width = dpg.get_text_size(text)[0]
    dpg.draw_text((round(x - anchor * width), y), text, size=px(16), color=colour)
