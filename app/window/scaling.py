"""Lengths on screen, for displays of any density. The picture itself is never scaled."""

_factor = 1.0


def set_factor(factor: float) -> None:
    """Call this before the window's other modules are imported, since their constants use it."""
    global _factor
    _factor = factor


def px(length: float) -> int:
    """Pixels, for what would be this many on an ordinary display."""
    return round(length * _factor)


def unscaled(pixels: float) -> int:
    return round(pixels / _factor)
