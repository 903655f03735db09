"""Running ports against a capture: Vulkan stages, runner cases and candidate builds."""
