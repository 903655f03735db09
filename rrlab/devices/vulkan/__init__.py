"""The built-in Vulkan runner.

`spirv`, `interface`, `formats`, `offer` and `needs` are plain Python. The other modules load the driver, so only the
child process (`__main__`) imports them.
"""
