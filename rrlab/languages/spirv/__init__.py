"""The SPIR-V front end: Vulkan compute shaders."""
