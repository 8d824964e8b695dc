"""The one Vulkan executor. Only a worker process imports it."""
