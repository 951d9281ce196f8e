"""Colours and spacing."""

from dataclasses import dataclass

import dearpygui.dearpygui as dpg

from app.window.fonts import load_fonts
from app.window.scaling import px

Colour = tuple[int, int, int] | tuple[int, int, int, int]
Item = int | str

PANEL: Colour = (24, 26, 31)
CARD: Colour = (43, 47, 56)
FIELD: Colour = (38, 42, 50)
HOVERED: Colour = (54, 60, 72)
PRESSED: Colour = (66, 74, 90)
TEXT: Colour = (224, 228, 235)
MUTED: Colour = (146, 154, 168)
ACCENT: Colour = (96, 190, 200)
DEEP_ACCENT: Colour = (42, 104, 114)
WARM: Colour = (240, 184, 96)
ALARM: Colour = (244, 124, 116)
_CLEAR: Colour = (0, 0, 0, 0)

_COLOURS = {
    PANEL: ("WindowBg", "ScrollbarBg"),
    CARD: ("PopupBg",),
    FIELD: ("MenuBarBg", "FrameBg", "Button", "Separator", "Tab"),
    HOVERED: (
        "FrameBgHovered",
        "ButtonHovered",
        "HeaderHovered",
        "ScrollbarGrab",
        "Border",
        "TabHovered",
    ),
    PRESSED: ("FrameBgActive", "ButtonActive", "HeaderActive"),
    TEXT: ("Text",),
    MUTED: ("TextDisabled",),
    ACCENT: ("CheckMark",),
    DEEP_ACCENT: (
        "Header",
        "PlotHistogram",
        "SliderGrab",
        "SliderGrabActive",
        "TabActive",
    ),
}
_STYLES = {
    "WindowPadding": (16, 12),
    "FramePadding": (7, 4),
    "ItemSpacing": (8, 6),
    "ItemInnerSpacing": (3, 4),  # so that the tabs fit beside a scroll bar
    "CellPadding": (0, 1),
    "WindowBorderSize": (0,),
    "WindowMinSize": (8, 8),
    "FrameRounding": (4,),
    "GrabRounding": (3,),
    "TabRounding": (4,),
    "PopupRounding": (5,),
    "ScrollbarSize": (10,),
}


@dataclass(frozen=True, slots=True)
class Theme:
    title_font: Item
    heading_font: Item
    card: Item  # a small window over the picture
    badge: Item
    bare: Item  # a window with no padding
    tight: Item  # lines of text close together
    chosen: Item  # a button that is on


def apply_theme() -> Theme:
    title, heading = load_fonts()
    with dpg.theme() as theme:
        with dpg.theme_component(dpg.mvAll):
            _add(_COLOURS, _STYLES)
        with dpg.theme_component(dpg.mvButton, enabled_state=False):
            greyed = ("Button", "ButtonHovered", "ButtonActive")
            _add({(30, 33, 39): greyed, (96, 102, 114): ("Text",)}, {})
        with dpg.theme_component(dpg.mvPlot):
            for name, colour in (("FrameBg", _CLEAR), ("PlotBorder", _CLEAR), ("AxisText", MUTED)):
                target = getattr(dpg, f"mvPlotCol_{name}")
                dpg.add_theme_color(target, colour, category=dpg.mvThemeCat_Plots)
            dpg.add_theme_style(dpg.mvPlotStyleVar_PlotPadding, 0, 4, category=dpg.mvThemeCat_Plots)
    dpg.bind_theme(theme)
    return Theme(
        title,
        heading,
        card=_variant(
            {CARD: ("WindowBg",), PRESSED: ("Button", "FrameBg")}, {"WindowRounding": (6,)}
        ),
        badge=_variant(
            {(*PANEL[:3], 215): ("WindowBg",)}, {"WindowRounding": (5,), "WindowPadding": (10, 2)}
        ),
        bare=_variant({}, {"WindowPadding": (0, 0)}),
        tight=_variant({}, {"ItemSpacing": (0, 0), "FramePadding": (0, 1)}),
        chosen=_variant({DEEP_ACCENT: ("Button", "ButtonHovered", "ButtonActive")}, {}),
    )


def line_theme(colour: Colour) -> Item:
    with dpg.theme() as theme, dpg.theme_component(dpg.mvLineSeries):
        dpg.add_theme_color(dpg.mvPlotCol_Line, colour, category=dpg.mvThemeCat_Plots)
        dpg.add_theme_style(dpg.mvPlotStyleVar_LineWeight, 2, category=dpg.mvThemeCat_Plots)
    return theme


def _variant(colours: dict[Colour, tuple[str, ...]], styles: dict[str, tuple[int, ...]]) -> Item:
    with dpg.theme() as theme, dpg.theme_component(dpg.mvAll):
        _add(colours, styles)
    return theme


def _add(colours: dict[Colour, tuple[str, ...]], styles: dict[str, tuple[int, ...]]) -> None:
    for colour, names in colours.items():
        for name in names:
            dpg.add_theme_color(getattr(dpg, f"mvThemeCol_{name}"), colour)
    for name, values in styles.items():
        dpg.add_theme_style(getattr(dpg, f"mvStyleVar_{name}"), *map(px, values))
