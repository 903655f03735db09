"""PTX's instructions, one family a module. Importing this package declares them all."""

from rrlab.languages.ptx.instructions import (  # noqa: F401
    bits,
    blackwell,
    cluster,
    collective,
    comparison,
    control,
    conversion,
    copies,
    floating,
    images,
    integer,
    matrix,
    mbarrier,
    movement,
    tensor_maps,
    video,
    wgmma,
    wmma,
)
