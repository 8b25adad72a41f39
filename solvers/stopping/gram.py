"""Sums of products in single precision, which are most of the cost of a fit."""

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.kernels import kernel
from solvers.core.random_normals import Singles


@kernel()
def add_gram(rows: Singles, count: int, products: FloatArray) -> None:
    """Add the dot products of the rows' first `count` columns to the upper triangle, four by four.

    Sixteen sums stay in registers for eight loads. On so few rows that is twice as fast as BLAS.
    """
    for i in range(0, len(rows), 4):
        a, b, c, d = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        for j in range(i, len(rows), 4):
            w, x, y, z = rows[j], rows[j + 1], rows[j + 2], rows[j + 3]
            aw = ax = ay = az = bw = bx = by = bz = cw = cx = cy = cz = dw = dx = dy = dz = np.float32(0)
            for k in range(count):
                aw, ax, ay, az = aw + a[k] * w[k], ax + a[k] * x[k], ay + a[k] * y[k], az + a[k] * z[k]
                bw, bx, by, bz = bw + b[k] * w[k], bx + b[k] * x[k], by + b[k] * y[k], bz + b[k] * z[k]
                cw, cx, cy, cz = cw + c[k] * w[k], cx + c[k] * x[k], cy + c[k] * y[k], cz + c[k] * z[k]
                dw, dx, dy, dz = dw + d[k] * w[k], dx + d[k] * x[k], dy + d[k] * y[k], dz + d[k] * z[k]
            sums = (aw, ax, ay, az, bw, bx, by, bz, cw, cx, cy, cz, dw, dx, dy, dz)
            for index in range(16):
                products[i + index // 4, j + index % 4] += sums[index]
