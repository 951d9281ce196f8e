"""Stand-ins for arithmetic that is slow in a kernel's inner loop."""

from typing import Any

import quadrants as qd

from engine.kernels.types import Static


@qd.func
def larger(one: Static, other: Static) -> Any:
    """`qd.max` takes twice as long, to mind values that are not a number."""
    return qd.select(one > other, one, other)


@qd.func
def smaller(one: Static, other: Static) -> Any:
    return qd.select(one < other, one, other)


@qd.func
def exp(power: float) -> float:
    """Good to 3 parts in a million. A call to the library's would spill every register."""
    held = smaller(larger(power, -80.0), 80.0)
    twos = qd.floor(held * 1.442695 + 0.5)
    rest, series = held - twos * 0.6931472, 1.0 / 120.0
    for factorial in qd.static((24.0, 6.0, 2.0, 1.0, 1.0)):
        series = series * rest + 1.0 / factorial
    return series * qd.bit_cast((int(twos) + 127) << 23, qd.f32)
