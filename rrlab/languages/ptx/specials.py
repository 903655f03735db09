"""The predefined registers, from the chapter "Special Registers" of the PTX manual."""

from rrlab.languages.ptx.syntax import Special, Vector

_VECTORS = ("tid", "ntid", "ctaid", "nctaid", "clusterid", "nclusterid", "cluster_ctaid", "cluster_nctaid")
_SCALARS = (
    *("laneid", "warpid", "nwarpid", "smid", "nsmid", "gridid"),
    *("is_explicit_cluster", "cluster_ctarank", "cluster_nctarank"),
    *(f"lanemask_{relation}" for relation in ("eq", "le", "lt", "ge", "gt")),
    *("clock", "clock_hi", "clock64", "globaltimer", "globaltimer_lo", "globaltimer_hi"),
    *(f"pm{number}{width}" for number in range(8) for width in ("", "_64")),
    *(f"envreg{number}" for number in range(32)),
    *(f"reserved_smem_offset_{which}" for which in ("begin", "end", "cap", "0", "1")),
    *("total_smem_size", "aggr_smem_size", "dynamic_smem_size", "current_graph_exec"),
)

SPECIAL_REGISTERS: dict[str, Special | Vector] = {
    **{f"%{name}": Special(f"%{name}") for name in _SCALARS},
    **{f"%{name}": Vector(tuple(Special(f"%{name}.{axis}") for axis in "xyzw")) for name in _VECTORS},
}
