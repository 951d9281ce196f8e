"""The picture, with a badge that says how final it is and a label on each side."""

import dearpygui.dearpygui as dpg

from app.window import captions
from app.window.display import Canvas
from app.window.fonts import prepare_text
from app.window.legend import Legend
from app.window.picture import Picture
from app.window.scaling import px
from app.window.theme import MUTED, TEXT, WARM, Item, Theme
from app.window.widgets import MARGIN, SIDEBAR_WIDTH, Resizing, fixed_window
from engine.rendering.progressive import Outlook
from engine.rendering.views import ViewRequest
from engine.status import SecondRun

_HINT = "Drag to orbit    Wheel to zoom    Click a pixel to see its cone    F1 for more"
_LIGHTS_HINT = "Drag the light, or the scene    Click a surface to see its light"
_FLYING_HINT = "Drag to look    W A S D to fly, Q Z up and down    F to orbit"
_HANDLE = px(15)  # the radius of the divider's


class Viewport:
    def __init__(self, theme: Theme) -> None:
        self.size = (1, 1)
        self.window = fixed_window(
            pos=(SIDEBAR_WIDTH, 0),
            no_background=True,
            no_scrollbar=True,
            no_scroll_with_mouse=True,
            no_bring_to_front_on_focus=True,
        )
        dpg.bind_item_theme(self.window, theme.bare)
        self.picture, self.resizing = Picture(), Resizing()
        self._image: Item | None = None
        self._divider = dpg.add_draw_layer(parent=self.window)
        texts = {"badge": "", "hint": _HINT, "side 0": "", "side 1": ""}
        self._boxes = {name: fixed_window(autosize=True, show=False) for name in texts}
        for name, box in self._boxes.items():
            dpg.add_text(texts[name], tag=name, parent=box, color=MUTED if texts[name] else TEXT)
            dpg.bind_item_theme(box, theme.badge)
        self._legend = Legend(theme)

    @property
    def hovered(self) -> bool:
        return any(map(dpg.is_item_hovered, (self.window, *self._boxes.values())))

    @property
    def pointer(self) -> tuple[int, int]:
        """In the picture's pixels."""
        x, y = dpg.get_mouse_pos(local=False)
        return int(x) - SIDEBAR_WIDTH, int(y)

    @property
    def labels_bottom(self) -> int:
        boxes = (self._boxes[f"side {index}"] for index in range(2))
        heights = [dpg.get_item_rect_size(box)[1] for box in boxes if dpg.is_item_shown(box)]
        return MARGIN + max(heights) if heights else 0

    def hint(self, flying: bool, lamps: bool) -> None:
        dpg.set_value("hint", _FLYING_HINT if flying else _LIGHTS_HINT if lamps else _HINT)

    def place(self, width: int, height: int) -> None:
        """Fill what the sidebar leaves of a window of this size."""
        self.resizing.count_frame()
        self.size = (max(width - SIDEBAR_WIDTH, 1), max(height, 1))
        dpg.configure_item(self.window, width=self.size[0], height=self.size[1])
        badge, hint = self._boxes["badge"], self._boxes["hint"]
        (badge_width, badge_height), (hint_width, _) = map(dpg.get_item_rect_size, (badge, hint))
        bottom = height - badge_height - MARGIN
        dpg.set_item_pos(badge, [SIDEBAR_WIDTH + MARGIN, bottom])
        dpg.set_item_pos(hint, [width - hint_width - MARGIN, bottom])
        roomy = self.size[0] > badge_width + hint_width + 3 * MARGIN
        dpg.configure_item(hint, show=roomy and self.picture.canvas is not None)
        self._legend.place(SIDEBAR_WIDTH + MARGIN, bottom - MARGIN // 2)

    def show(
        self, newest: Canvas, wanted: ViewRequest, outlook: Outlook | None, second: SecondRun | None
    ) -> None:
        """Call this before every frame."""
        if self.picture.show(newest):
            self._put_up()
        if (canvas := self.picture.canvas) is None:
            return
        frame = canvas.frame
        # An automatic orbit is always a frame ahead of the picture.
        orbiting = frame.request.turn is not None and wanted.turn is not None
        final = frame.final and (frame.request == wanted or orbiting) and not canvas.warped_to
        dpg.set_value("badge", captions.badge(frame, final, outlook))
        dpg.configure_item("badge", color=MUTED if final else WARM)
        dpg.configure_item(self._boxes["badge"], show=True)
        self._label_sides(canvas, second)
        self._legend.show(frame)

    def _put_up(self) -> None:
        canvas, texture = self.picture.canvas, self.picture.texture
        assert canvas is not None
        if self._image is None:
            self._image = dpg.add_image(texture, parent=self.window)
        camera, (rows, columns, _) = canvas.frame.request.camera, canvas.pixels.shape
        shown = (camera.width / canvas.stretch / columns, camera.height / canvas.stretch / rows)
        dpg.configure_item(
            self._image, texture_tag=texture, width=camera.width, height=camera.height, uv_max=shown
        )
        dpg.delete_item(self._divider, children_only=True)
        if len(canvas.frame.sides) > 1:
            self._draw_divider(canvas.divider, camera.height)

    def _draw_divider(self, x: int, height: int) -> None:
        layer, y = self._divider, height // 2
        dpg.draw_line((x, 0), (x, height), color=(0, 0, 0, 110), thickness=4, parent=layer)
        dpg.draw_line((x, 0), (x, height), color=TEXT, thickness=2, parent=layer)
        dpg.draw_circle((x, y), _HANDLE, color=(0, 0, 0, 110), fill=TEXT, parent=layer)
        for way in (-1, 1):
            corners = (
                (x + px(10) * way, y),
                (x + px(3) * way, y - px(5)),
                (x + px(3) * way, y + px(5)),
            )
            dpg.draw_triangle(*corners, color=(0, 0, 0, 0), fill=(40, 44, 52), parent=layer)

    def _label_sides(self, canvas: Canvas, second: SecondRun | None) -> None:
        frame = canvas.frame
        for index in range(2):
            box, shown = (
                self._boxes[f"side {index}"],
                index < len(frame.sides) and not frame.request.plain,
            )
            dpg.configure_item(box, show=shown)
            if shown:
                text = prepare_text(captions.side_label(frame, index, second))
                if len(text) != len(dpg.get_value(f"side {index}")):
                    self.resizing.start()
                dpg.set_value(f"side {index}", text)
                rightmost = self.size[0] - dpg.get_item_rect_size(box)[0] - MARGIN
                dpg.set_item_pos(box, [SIDEBAR_WIDTH + (rightmost if index else MARGIN), MARGIN])
