"""Real hardware: CUDA, the recorder and Vulkan. Only child processes touch a driver."""
