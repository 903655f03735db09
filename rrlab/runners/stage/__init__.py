"""Running a Vulkan compute shader on a captured launch. docs/stages.md states the contract."""
