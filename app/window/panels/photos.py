"""Going to the dataset's cameras, and showing them."""

import dearpygui.dearpygui as dpg

from app.window.fonts import escape_label
from app.window.scaling import px
from app.window.view import ViewStore
from app.window.widgets import FIELD_WIDTH, labelled, switch, tip
from engine.status import Status

_ARROW = px(24)
_TIP = "Stand at a dataset's camera: P for the nearest, comma and full stop to step."


class PhotosPanel:
    def __init__(self, store: ViewStore) -> None:
        self._store = store
        with dpg.group(tag="photo controls"):
            with labelled("Photo"), dpg.group(horizontal=True, horizontal_spacing=px(4)):
                self._add_arrow("previous photo", dpg.mvDir_Left, -1)
                slider = dpg.add_slider_int(
                    tag="photo",
                    no_input=True,
                    width=FIELD_WIDTH - 2 * (_ARROW + px(4)),
                    callback=lambda _, index: store.go_to_photo(index),
                )
                tip(slider, _TIP)
                self._add_arrow("next photo", dpg.mvDir_Right, 1)
            with labelled(""):
                text = (
                    "Training cameras are blue, and held-out ones amber. Click one to go there (C)."
                )
                switch("cameras", "Show cameras", text, lambda cameras: store.show_cameras(cameras))
            if store.rig is not None:
                with labelled(""):
                    text = "Going to a photo also sets up the lights that it was taken under."
                    switch("photo_lights", "Take its lights", text, store.change)
        dpg.add_text("The dataset's cameras are not at hand.", tag="no photos")

    def sync(self, status: Status) -> None:
        photos, view = self._store.photos, self._store.view
        dpg.configure_item("photo controls", show=bool(photos))
        dpg.configure_item("no photos", show=not photos)
        dpg.set_value("cameras", view.cameras)
        if self._store.rig is not None:
            dpg.set_value("photo_lights", view.photo_lights)
        dataset = status.run.dataset if status.run else None
        name = f"none of {len(photos)}"
        if dataset is not None and view.photo is not None and view.photo in photos:
            dpg.set_value("photo", photos.index(view.photo))
            split = next(
                (
                    name
                    for name, views in dataset.splits.items()
                    if any(each.photo == view.photo.photo for each in views)
                ),
                "",
            )
            name = f"{split} {view.photo.photo.stem}"
        # The slider's text is a printf format.
        dpg.configure_item(
            "photo", max_value=max(len(photos) - 1, 0), format=escape_label(name).replace("%", "%%")
        )

    def _add_arrow(self, tag: str, direction: int, steps: int) -> None:
        arrow = dpg.add_button(
            tag=tag, arrow=True, direction=direction, callback=lambda: self._store.step_photo(steps)
        )
        tip(arrow, _TIP)
