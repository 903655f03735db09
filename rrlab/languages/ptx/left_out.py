"""The features of PTX that rrlab leaves out, so that a refusal names the feature and not a near spelling."""

import re

# A pattern for the opcode, and what to call the feature.
FEATURES = {
    r"tcgen05\b": "Blackwell's tensor memory and tensor cores (tcgen05)",
    r"(cp|prefetch)\b.*\.tensor\b|.*\btensormap\b": "tensor maps (TMA)",
    r".*\.multicast\b": "multicast to the blocks of a cluster",
    r"(mma|wgmma)\b.*\.sp\b": "sparse matrix products",
    r"multimem\b": "memory that spans several GPUs (multimem)",
    r"clusterlaunchcontrol\b": "cluster launch control",
}


def left_out_feature(opcode: str) -> str | None:
    return next((name for pattern, name in FEATURES.items() if re.match(pattern, opcode)), None)
