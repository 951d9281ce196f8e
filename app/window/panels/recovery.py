"""Making a run relightable, and the light that is then recovered from its photos."""

from collections.abc import Callable

import dearpygui.dearpygui as dpg
import numpy as np

from app.window.scaling import px
from app.window.theme import MUTED, Theme
from app.window.widgets import CONTENT_WIDTH, FIELD_WIDTH, button, labelled, tip
from engine.lighting.environment import Environment
from engine.rendering.pictures import environment_picture
from engine.status import Status
from engine.training.conversion import why_not_convertible

_ROWS = 48
_TEXTURE = "recovered light"


class NoLightsPanel:
    def __init__(self, make_relightable: Callable[[], None], theme: Theme) -> None:
        dpg.add_text(tag="no lights", color=MUTED, wrap=CONTENT_WIDTH)
        text = "Start a new run that learns materials and the photos' light. This one is kept."
        button("make relightable", "Make relightable", text, make_relightable, CONTENT_WIDTH)
        dpg.bind_item_theme("make relightable", theme.chosen)

    def sync(self, status: Status) -> None:
        if run := status.run:
            cause = why_not_convertible(run.record)
            how = f"{cause} So it will start afresh." if cause else "Its shape will be kept."
            part = "" if run.scene.has_alpha else " The crop box (X) chooses what is relit."
            text = f"This run has the photos' light baked into its colours. {how}{part}"
            dpg.set_value("no lights", text)


class RecoveredPanel:
    def __init__(self, export: Callable[[], None]) -> None:
        self._shown: Environment | None = None
        if not dpg.does_item_exist(_TEXTURE):  # or else an earlier run's panel made it
            with dpg.texture_registry():
                dpg.add_dynamic_texture(
                    2 * _ROWS, _ROWS, np.zeros(8 * _ROWS**2, np.float32), tag=_TEXTURE
                )
        with labelled("Recovered"), dpg.group(horizontal=True, horizontal_spacing=px(4)):
            with dpg.group():
                picture = dpg.add_image(_TEXTURE, width=px(2 * _ROWS), height=px(_ROWS))
                tip(
                    picture,
                    "The photos' light, all the way round. It improves as training goes on.",
                )
            text = "Write it as an .hdr or .exr map."
            button(
                "export light",
                "Export\N{HORIZONTAL ELLIPSIS}",
                text,
                export,
                FIELD_WIDTH - px(2 * _ROWS + 4),
            )

    def sync(self, status: Status) -> None:
        if (run := status.run) and run.environment and run.environment is not self._shown:
            self._shown = run.environment
            dpg.set_value(_TEXTURE, environment_picture(run.environment, _ROWS).ravel().numpy())
