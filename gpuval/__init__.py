"""Check a SPIR-V rewrite on the GPU itself. docs/api.md describes the names here."""

# Not from typing, which takes longer to import than all the rest of this file.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuval.api import Gpu, GpuvalError, Random, Result, Tolerance, Verdict, check, devices, run

__all__ = ["Gpu", "GpuvalError", "Random", "Result", "Tolerance", "Verdict", "check", "devices", "run"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'gpuval' has no attribute {name!r}")
        from gpuval import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return __all__
