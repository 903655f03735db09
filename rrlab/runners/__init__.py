"""d4r's protocols for running a port against a capture: Vulkan shaders, runner cases and candidate builds."""
