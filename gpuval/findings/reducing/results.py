"""Reduces the finding of a finished Result, and gives it the bundle of the small modules.

This runs after all other work on a shader, and starts from the bundle alone. So whatever happens here, the verdict and
the witness stay, and a reduction that fails leaves the bundle as it was, with a note that says why.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.deadline import TimeUpError, using_reserve
from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.engine.observe import ScenarioRunner
from gpuval.findings.bundle import Bundle, parse
from gpuval.findings.reducing.attempts import Attempts, Confirmed
from gpuval.findings.reducing.draft import Draft
from gpuval.findings.reducing.first_pass import find_first_wrong_step, is_optimiser
from gpuval.findings.reducing.misbehaviour import DriverCrash, UndefinedRewrite
from gpuval.findings.reducing.packing import drop_unused_resources, pack_with_listings
from gpuval.findings.reducing.search import Reducer
from gpuval.findings.reducing.symptom import Symptom
from gpuval.findings.reducing.wrong_values import WrongValues
from gpuval.pairs.modules import ModulePair
from gpuval.passes.base import Pass
from gpuval.passes.external import UserPass
from gpuval.passes.pipeline import parse_passes
from gpuval.passes.registry import BUILT_IN
from gpuval.passes.selective import SelectivePass
from gpuval.passes.sites.align import compare_modules
from gpuval.pool.devices import DevicePool
from gpuval.results.result import Reduction, Result, Verdict, Witness

_OUT_OF_TIME = "the time ran out; give more with --time"


def reduce_result(
    result: Result, modules: Sequence[ModulePair], pool: DevicePool, bundle: Bundle | None = None
) -> Result:
    """Return a Result with its finding reduced. `bundle` stands in for its own, which a replay does not have."""
    try:
        with using_reserve("reducing the shader"):
            if not (result.witness and (bundle or result.bundle)):
                raise UnsupportedError("that takes a bundle, and this finding has none")
            bundle = bundle or parse(result.bundle, Path(result.name), pool.settings.build.waived)
            return _reduce(result, result.witness, bundle, modules, pool)
    except TimeUpError:
        cause = _OUT_OF_TIME
    except GpuvalError as error:
        cause = str(error)
    except Exception as error:  # not even a fault of gpuval's own may cost the finding
        cause = f"this is a bug in gpuval, please report it: {type(error).__name__}: {error}"
    return _note_not_reduced(result, cause)


def _note_not_reduced(result: Result, cause: str) -> Result:
    return replace(result, notes=(*result.notes, f"the shader was not reduced: {cause}"))


def _reduce(
    result: Result, witness: Witness, bundle: Bundle, modules: Sequence[ModulePair], pool: DevicePool
) -> Result:
    symptom = _make_symptom(result, bundle, pool)
    attempts = Attempts(symptom)
    attempts.use_passes(_find_passes(symptom.bundle, modules, pool))
    has_ended = False
    with suppress(TimeUpError):
        has_ended = Reducer(attempts).run()
    with suppress(GpuvalError, TimeUpError):
        witness = replace(witness, first_pass=_name_first_pass(attempts) or witness.first_pass)
    result, before = replace(result, witness=witness), symptom.start.size
    if not attempts.best or attempts.best.draft.size > before:
        cause = "no smaller one shows the finding" if has_ended else _OUT_OF_TIME
        return _note_not_reduced(result, cause)
    best = attempts.best
    with suppress(GpuvalError, TimeUpError):
        best = _confirm_with_fewer_resources(attempts, best) or best
    witness = replace(witness, reduced=Reduction(before, best.draft.size, cut_short=not has_ended))
    assert best.shown.make_bundle
    return replace(result, witness=witness, bundle=pack_with_listings(best.shown.make_bundle(witness)))


def _make_symptom(result: Result, bundle: Bundle, pool: DevicePool) -> Symptom:
    """Return the symptom of a bundle's finding, on the devices that it was found on."""
    if result.verdict is Verdict.TIMEOUT:
        raise UnsupportedError("each try that hangs would cost the whole timeout, and may reset a GPU")
    if bundle.vertex_rewrite:
        raise UnsupportedError("its vertex and fragment shaders were rewritten together")
    devices = {each.name: each for each in (pool.trusted, *pool.devices)}
    device = devices.get(bundle.device) or devices[result.device]
    other = devices.get(bundle.witness.expected_from, pool.trusted)
    here, there = ScenarioRunner(pool, device), ScenarioRunner(pool, other) if other != device else None
    if bundle.undefined_rewrite:
        return UndefinedRewrite(bundle, here)
    has_values = bundle.witness.compared > 0
    return WrongValues(bundle, here, there) if has_values else DriverCrash(bundle, here, there)


def _find_passes(bundle: Bundle, modules: Sequence[ModulePair], pool: DevicePool) -> tuple[Pass, ...]:
    """Return the passes that made the bundle's rewrite, if they can be applied here to a smaller module."""
    rewrites = [pair.rewrite for pair in modules]
    made = next((each for each in rewrites if each.binary == bundle.rewrite), rewrites[0] if rewrites else None)
    if not made or bundle.rewrite == bundle.job.modules[bundle.module]:
        return ()
    if any(pair.is_remapped for pair in modules):  # the Job needs the bridge, which only the bundle's rewrite has
        return ()
    specs = [stage.spec for stage in made.stages]
    # A farm's worker runs no code that a client names.
    if pool.settings.on_farm_worker and not all(spec.partition(":")[0] in BUILT_IN for spec in specs):
        return ()
    with suppress(GpuvalError):
        passes = parse_passes(specs)
        return () if any(map(_picks_sites, passes)) else passes
    return ()


def _picks_sites(each: Pass) -> bool:
    """Tell whether a pass is limited to some sites by their numbers, which every cut would change."""
    inner = each.inner if isinstance(each, UserPass) else each
    return isinstance(inner, SelectivePass) and bool(inner.sites)


def _name_first_pass(attempts: Attempts) -> str:
    symptom = attempts.symptom
    draft = attempts.best.draft if attempts.best else symptom.start

    def shows(rewrite: bytes) -> bool:
        so_far = Draft(draft.original, rewrite, draft.alone)
        pair = ModulePair(symptom.bundle.name, draft.original, compare_modules(draft.original, rewrite))
        return bool(symptom.glance(so_far, lambda: pair) and symptom.confirm(so_far, pair))

    if not any(map(is_optimiser, attempts.passes)):
        return ""
    return find_first_wrong_step(draft.original, attempts.passes, shows)


def _confirm_with_fewer_resources(attempts: Attempts, best: Confirmed) -> Confirmed | None:
    symptom = attempts.symptom
    symptom.job = drop_unused_resources(symptom.job, symptom.bundle.module, best.draft)
    shown = symptom.confirm(best.draft, attempts.pair_of(best.draft))
    return Confirmed(best.draft, shown) if shown else None
