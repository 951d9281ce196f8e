"""The camera's distance and field of view."""

import math

import dearpygui.dearpygui as dpg

from app.window.scaling import px
from app.window.view import DOLLY, FIELDS_OF_VIEW, ViewStore
from app.window.widgets import FIELD_WIDTH, labelled, switch, tip
from engine.status import Status

_RESET_WIDTH = px(132)


class CameraPanel:
    def __init__(self, store: ViewStore) -> None:
        self._store = store
        with labelled("Distance"):
            # The slider holds doublings of the training distance.
            distance = dpg.add_slider_float(
                tag="distance",
                min_value=math.log2(DOLLY[0]),
                max_value=math.log2(DOLLY[1]),
                no_input=True,
                width=FIELD_WIDTH,
                callback=lambda _, stops: store.set_distance(store.scene.distance * 2**stops),
            )
        tip(distance, "From the orbit's centre, and in multiples of the photos' distance (wheel).")
        with labelled(""):
            text = "Magnify the picture as the camera backs away, so that its pixels grow instead."
            switch("keep_size", "Keep object's size", text, store.change)
        with labelled("Field of view"):
            field_of_view = dpg.add_slider_float(
                tag="field of view",
                min_value=FIELDS_OF_VIEW[0],
                max_value=FIELDS_OF_VIEW[1],
                clamped=True,
                format="%.0f\N{DEGREE SIGN}",
                width=FIELD_WIDTH,
                callback=lambda _, degrees: store.set_field_of_view(degrees),
            )
        tip(field_of_view, "The angle across the picture's shorter side.")
        with labelled(""), dpg.group(horizontal=True):
            text = "Drag to look around and wheel to move (F). W, A, S, D, Q and Z always fly."
            switch("flying", "Fly", text, store.change)
            reset = dpg.add_button(
                tag="reset", label="Reset camera", width=_RESET_WIDTH, callback=store.reset_camera
            )
            tip(reset, "Go back to the first view (R).")

    def sync(self, _: Status) -> None:
        orbit = self._store.view.orbit
        ratio = orbit.distance / self._store.scene.distance
        dpg.set_value("distance", math.log2(ratio))
        text = f"{orbit.distance:.3g}  ({ratio:.2f}\N{MULTIPLICATION SIGN})"
        dpg.configure_item("distance", format=text)
        dpg.set_value("flying", self._store.view.flying)
        dpg.set_value("keep_size", self._store.view.keep_size)
        dpg.set_value("field of view", orbit.field_of_view)
