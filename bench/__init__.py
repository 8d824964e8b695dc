"""gpuval's benchmarks. None may profit from a search that an earlier run left in the cache, unless it asks to."""

import os

os.environ["GPUVAL_NO_CACHE"] = "1"
