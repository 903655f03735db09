"""What NVIDIA's assembler does to the bits of a kernel. docs/fusion.md has the evidence."""
