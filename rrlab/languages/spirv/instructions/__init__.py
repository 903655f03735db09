"""The rules of SPIR-V's instructions, one family a module. `lower` imports them all."""
