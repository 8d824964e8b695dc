"""Fits a rewrite to the original's interface, and keeps its sites and the outputs of its passes in step."""

from contextlib import suppress
from typing import NamedTuple

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.harness.resources.pins import unknown_name
from gpuval.pairs.adapting import Adapted, move_rewrite, write_adapted
from gpuval.pairs.remap.claims import Claim
from gpuval.passes.sites.site import Rewrite
from gpuval.results.result import Doubt, DoubtKind
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import ExecutionModel
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.places import Remap, join_remaps
from gpuval.spirv.tools.validation import validate, validate_core

_BRIDGED = "the rewrite ran on the original's resources and variables, through conversions that gpuval added to it"


class HostChanges(NamedTuple):
    """What changes along with a rewrite, so that it need not take the original's interface as it is."""

    remap: Remap | None = None  # the application, which this says more of
    is_linked: bool = False  # the other stage of a draw, and so the varyings between the two
    required: frozenset[str] = frozenset()  # the names in `remap` that the rewrite must have


NO_HOST_CHANGES = HostChanges()


class Fitted(NamedTuple):
    """A rewrite that takes the original's interface, with the account of how."""

    rewrite: Rewrite
    is_remapped: bool
    notes: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    claims: tuple[Claim, ...] = ()


def fit_rewrite(original: bytes, old: Context, rewrite: Rewrite, host: HostChanges) -> Fitted:
    """Return the rewrite with a bridge, if it needs one. Both modules must be valid, and `old` is the original's."""
    host = host._replace(remap=join_remaps(rewrite.remap, host.remap))
    is_remapped = host.remap is not None
    has_inputs = any(entry.args[0] != ExecutionModel.GLCompute for entry in old.entry_points())
    if rewrite.binary == original and is_remapped and host.is_linked:  # the other stage may move onto its resources
        return _bridge(original, old, rewrite, HostChanges({}, is_linked=True))[1]._replace(notes=())
    if rewrite.binary == original or not (is_remapped or has_inputs):
        return Fitted(rewrite, is_remapped)
    last, fitted = _bridge(original, old, rewrite, host)
    if last.moved is None:
        return fitted

    def bridge_earlier(binary: bytes) -> Adapted:
        """Bridge a module from between two passes. One that cannot be stays as it is."""
        if binary == rewrite.binary:
            return last
        with suppress(GpuvalError):
            if binary not in (b"", original) and not validate_core(binary):
                return _bridge(original, old, Rewrite(binary), host)[0]
        return Adapted(binary)

    return fitted._replace(rewrite=move_rewrite(rewrite, Adapted(original), last, bridge_earlier))


def _bridge(original: bytes, old: Context, rewrite: Rewrite, host: HostChanges) -> tuple[Adapted, Fitted]:
    """Return a module with its bridge, and the account of that, whose `rewrite` is still the one given."""
    from gpuval.pairs.remap.bridging import build_bridge  # a kernel starts sooner without

    module = read_module(rewrite.binary)
    origins = [instruction.origin or 0 for instruction in module.instructions()]
    bench = build_bridge(old, Context(module), host.remap, host.is_linked)
    if stray := sorted(host.required - bench.names):
        raise unknown_name(stray[0], "input or resource", sorted(bench.names))
    notes = tuple(f"matched {match}" for match in dict.fromkeys(bench.matches))
    fitted = Fitted(rewrite, bench.is_remapped, notes, claims=tuple(bench.claims))
    if not bench.is_edited:
        return Adapted(rewrite.binary), fitted
    adapted = write_adapted(module, origins, original)
    if complaint := validate(adapted.binary, like=old.module):
        raise UnsupportedError(f"gpuval cannot give the rewrite the original's interface ({complaint})")
    doubts = tuple(Doubt(DoubtKind.UNOBSERVABLE, text) for text in dict.fromkeys(bench.doubts))
    return adapted, fitted._replace(notes=(*notes, _BRIDGED), doubts=doubts)
