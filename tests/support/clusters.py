"""A few lines of PTX in clusters."""

import numpy as np

from tests.support.kernels import launch_of

SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"
_DECLARATIONS = ".shared .align 16 .b32 tile[128]; .shared .align 8 .b64 bar; "
_START = (
    ".reg .b32 %rank, %next, %own, %far; mov.u32 %rank, %cluster_ctarank; add.u32 %next, %rank, 1; "
    "rem.u32 %next, %next, %cluster_nctarank; mad.lo.u32 %own, %t, 4, tile; mapa.shared::cluster.u32 %far, %own, %next;"
)
# Each thread gets three times the input of its fellow in the next block. A statement's line is 5 plus its index.
RING = [
    "mad.wide.u32 %rd0, %i, 4, %in; ld.global.u32 %r0, [%rd0];",
    "mul.lo.u32 %r1, %r0, 3;",
    "st.shared.u32 [%own], %r1;",
    SYNC,
    "ld.shared::cluster.u32 %r2, [%far];",
    SYNC,
    "st.global.u32 [%mine], %r2;",
]


def in_clusters(*lines, grid=8, block=40, cluster=4):
    """Besides those of `launch_of`, the body has `%own`, a word of `tile`, and `%far`, the same in the next block."""
    data = np.arange(1000, 1000 + np.prod(grid) * block, dtype=np.uint32)
    launch = launch_of(_START + "\n".join(lines), data, grid=grid, block=block, declarations=_DECLARATIONS)
    return launch.replace(cluster=cluster)


def ring_result(grid=8, block=40, cluster=4):
    return np.roll(3 * np.arange(1000, 1000 + grid * block).reshape(-1, cluster, block), -1, axis=1).ravel()
