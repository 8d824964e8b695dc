"""The `vulkan` package's types and constants. Importing the package itself would open the system's loader."""

import importlib.machinery
from functools import cache
from typing import Any


def _load_ffi() -> Any:
    package = importlib.machinery.PathFinder.find_spec("vulkan")
    assert package and package.submodule_search_locations
    spec = importlib.machinery.PathFinder.find_spec("_vulkancache", package.submodule_search_locations)
    assert spec and spec.loader
    module = type(importlib)(spec.name)
    spec.loader.exec_module(module)
    return module.ffi


ffi = _load_ffi()


@cache
def constant(names: str) -> int:
    """The value of "IMAGE_LAYOUT_GENERAL", or of several names joined by "|"."""
    value = 0
    for name in names.split("|"):
        value |= ffi.integer_const(f"VK_{name}")
    return value


def result_name(code: int) -> str:
    return str(ffi.typeof("VkResult").elements.get(code, f"VkResult {code}"))
