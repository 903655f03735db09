"""What NVIDIA's assembler does to the bits of a kernel. docs/reference/fusion.md has the evidence."""
