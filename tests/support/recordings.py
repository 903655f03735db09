"""The launches recorded on an H100. The examples ship with the package; the other cases serve only the tests."""

from pathlib import Path

_ROOT = Path(__file__).parents[2]

# What a case needs beyond exactly specified instructions and mma: `.approx` functions, images or Hopper's instructions.
CASES = {
    "axpy_stride": "core",
    "block_scan": "core",
    "bulk_reverse": "hopper",
    "calls_tables": "core",
    "collatz_rounds": "core",
    "histogram": "core",
    "libm": "approx",
    "mma_bf16_tf32_int8": "core",
    "mma_e4m3": "core",
    "mma_f16": "core",
    "temporal_filter": "texture",
    "transpose_tiles": "core",
    "triton_attention_wgmma": "hopper",
    "triton_matmul_mma": "core",
    "triton_softmax": "approx",
    "wide_maths": "core",
    "window_f16": "approx",
    "window_fp8": "approx",
    "wmma_gemm": "core",
}


def capture_path(case: str) -> Path:
    example = _ROOT / "data.example" / "captures" / case
    return example if example.is_dir() else _ROOT / "tests" / "data" / "captures" / case
