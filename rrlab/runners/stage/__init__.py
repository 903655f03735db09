"""Running a Vulkan compute shader on a captured launch. docs/dlss/stages.md states the contract."""
