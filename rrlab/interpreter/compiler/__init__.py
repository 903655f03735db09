"""From a parsed kernel to a Program: decode, lower, allocate, assemble."""
