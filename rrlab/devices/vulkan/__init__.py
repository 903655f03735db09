"""The built-in Vulkan runner. `device` and `execution` load the driver, so only the child (`__main__`) imports them."""
