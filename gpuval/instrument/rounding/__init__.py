"""Works out what Vulkan allows for each output element, from runs of a copy whose results are moved at random."""
