"""RMSProp on the blocks of a table that a step touched.

A block is 16 floats, one cache line, and shares one running mean square. The update is bound
by memory traffic, and this moves half as much as Adam would.
"""

import quadrants as qd
from quadrants.math import vec2, vec4
from quadrants.types import NDArray

from engine.kernels.runtime import Kernel


@Kernel
def update_touched(
    table: NDArray[vec4, 1],
    gradient: NDArray[vec4, 1],
    moments: NDArray[vec2, 1],
    touched: NDArray[qd.u32, 1],
    rate: float,
    memory: float,
    decay: float,
) -> None:
    """Step the flagged blocks, then clear their gradient and flags.

    `touched` is the byte flags read four at a time. `moments` holds each block's running
    sums of squares and of ones, whose ratio is the mean square free of start-up bias.
    """
    qd.loop_config(block_dim=256)
    for group in range(touched.shape[0] // 8):
        for word in range(8 * group, 8 * group + 8):
            flags = touched[word]
            if flags != 0:
                touched[word] = qd.u32(0)
            while flags != 0:
                block = 4 * word + ((qd.math.ffs(flags) - 1) >> 3)
                flags &= flags - qd.u32(1)
                squares = vec4(0.0)
                for part in qd.static(range(4)):
                    squares += gradient[4 * block + part] * gradient[4 * block + part]
                sums = memory * moments[block] + vec2(squares.sum() / 16.0, 1.0)
                moments[block] = sums
                size = rate * qd.rsqrt(sums.x / sums.y + 1e-24)
                for part in qd.static(range(4)):
                    entry = 4 * block + part
                    table[entry] = table[entry] * (1.0 - rate * decay) - size * gradient[entry]
                    gradient[entry] = vec4(0.0)
