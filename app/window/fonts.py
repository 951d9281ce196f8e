"""Fonts, and showing users' own text: file names may have any script, and any characters."""

import os
import shutil
import subprocess
import sys
import unicodedata
from importlib import resources
from pathlib import Path

import dearpygui.dearpygui as dpg

from app.window.scaling import px

_ZERO_WIDTH_SPACE = "\N{ZERO WIDTH SPACE}"
_ROBOTO_SCRIPTS = ("LATIN", "GREEK", "CYRILLIC")
_TEXT_SIZE, _TITLE_SIZE = 16, 22
_SYSTEM_FONTS = {
    "win32": Path(os.environ.get("WINDIR", "C:/Windows"), "Fonts"),
    "darwin": Path("/System/Library/Fonts/Supplemental"),
}
_covered_scripts: set[str] = set()


def load_fonts() -> tuple[int | str, int | str]:
    """Bind the default font, and return those of the title and of headings."""
    _covered_scripts.clear()
    _covered_scripts.update(_ROBOTO_SCRIPTS)
    files = resources.files("font_roboto") / "files"
    with dpg.font_registry(tag="fonts"):
        dpg.bind_font(dpg.add_font(str(files / "Roboto-Regular.ttf"), px(_TEXT_SIZE)))
        medium = str(files / "Roboto-Medium.ttf")
        return dpg.add_font(medium, px(_TITLE_SIZE)), dpg.add_font(medium, px(_TEXT_SIZE))


def prepare_text(text: str) -> str:
    """Return `text` without undecodable bytes, and make sure that the font has its letters.

    Dear PyGui has no fallback fonts. So at the first letter that Roboto lacks, the whole window
    changes to a system font that has both it and Latin.
    """
    if text.isascii():
        return text
    for letter in filter(str.isalpha, text):
        script = unicodedata.name(letter, "LATIN").partition(" ")[0]
        if ord(letter) > 0x52F and script not in _covered_scripts:
            _covered_scripts.add(script)
            _bind_system_font(text, script)
    return text.encode(errors="replace").decode()


def escape_label(text: str) -> str:
    """As `prepare_text`, for a label or a list item, of which ImGui hides all after `##`."""
    return prepare_text(text).replace("#", f"#{_ZERO_WIDTH_SPACE}")


def unescape_label(label: str) -> str:
    return label.replace(f"#{_ZERO_WIDTH_SPACE}", "#")


def _bind_system_font(text: str, script: str) -> None:
    if (path := _find_system_font(text, script)) is not None and path.is_file():
        dpg.bind_font(dpg.add_font(str(path), px(_TEXT_SIZE), parent="fonts"))
        dpg.bind_item_font("title", dpg.add_font(str(path), px(_TITLE_SIZE), parent="fonts"))


def _find_system_font(text: str, script: str) -> Path | None:
    if sys.platform in _SYSTEM_FONTS:
        windows_name = "malgun.ttf" if script == "HANGUL" else "msyh.ttc"
        name = windows_name if sys.platform == "win32" else "Arial Unicode.ttf"
        return _SYSTEM_FONTS[sys.platform] / name
    if (matcher := shutil.which("fc-match")) is None:
        return None
    code_points = " ".join(f"{ord(letter):x}" for letter in {"a", *filter(str.isalpha, text)})
    line = [matcher, "--format=%{file}", f"sans-serif:charset={code_points}"]
    return Path(os.fsdecode(subprocess.run(line, capture_output=True).stdout))
