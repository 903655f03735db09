"""Fences, and the hints that change nothing in a replay."""

from rrlab.languages.ptx.declare import instruction, reuse
from rrlab.machine.operations.memory import BLOCK_FENCE, FENCE
from rrlab.machine.program import Operation
from rrlab.numerics.formats import U64
from rrlab.numerics.lanes import Value, constant

_PRIORITIES = "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged"


@reuse("membar.{gl,sys}")
@reuse("fence{.sc,.acq_rel,.acquire,.release}.{gpu,sys,cluster}")
def device_fence() -> Operation:
    return FENCE


@reuse("membar.cta")
@reuse("fence{.sc,.acq_rel,.acquire,.release}.cta")
def block_fence() -> Operation:
    return BLOCK_FENCE


@instruction("{fence,membar}.proxy.{alias,async}{.global,.shared::cta,.shared::cluster}")
@instruction("fence.mbarrier_init.release.cluster")
def proxy_fence() -> None:
    """Asynchronous work is done at once, so all is in order already."""


@instruction("prefetch{.global,.local}.{L1,L2} [a]")
@instruction("prefetch.global.{L2::evict_last,L2::evict_normal} [a]")
@instruction("prefetchu.L1 [a]")
@instruction("applypriority{.global}.L2::evict_normal [a], #size")
@instruction("discard{.global}.L2 [a], #size")
@instruction("griddepcontrol.{launch_dependents,wait}")
@instruction("setmaxnreg.{inc,dec}.sync.aligned.u32 #count")
@instruction("nanosleep.u32 a")
@instruction("pmevent{.mask} #a")
def hint() -> None:
    """No effect on any value."""


@instruction("createpolicy.fractional.first{.second}.b64 d, a:f32?", first=_PRIORITIES, second=_PRIORITIES)
@instruction(
    "createpolicy.range{.global}.first{.second}.b64 d, [a], b:u32, c:u32", first=_PRIORITIES, second=_PRIORITIES
)
@instruction("createpolicy.cvt.L2.b64 d, a")
def createpolicy() -> Value:
    """A policy is opaque, and no access looks at it."""
    return constant(0, U64)
