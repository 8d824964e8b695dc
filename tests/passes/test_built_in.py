"""What holds for every built-in pass, and the two that only renumber or strip."""

import lzma
import random

import pytest

from gpuval.base.errors import GpuvalError
from gpuval.passes.registry import BUILT_IN, CLEAN_UPS, built_in
from gpuval.passes.sites.align import compare_modules
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.programs import disassemble
from gpuval.spirv.tools.validation import validate
from tests.passes.edits import damaged
from tests.spirv.modules import LARGE, Named, module, renumbered, rewrite
from tests.spirv.test_context import build_everything
from tests.support import EXPECTED, input_binary


def constant_count(binary):
    return sum("Constant" in inst.name for inst in read_module(binary).declarations)


@pytest.mark.parametrize("name", EXPECTED)
def test_counts_are_as_expected(name):
    binary, expected = input_binary(name), EXPECTED[name]
    assert len(rewrite(binary, "eliminate-float-equals-zero:epsilon=0").sites) == expected["exact_sites"]
    removed = constant_count(binary) - constant_count(rewrite(binary, "unify-const").binary)
    assert expected["unify_removes"] in (removed, None)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_pass_keeps_the_module_valid_and_the_analyses_right_and_is_idempotent(name):
    ctx = Named.of(input_binary(name))
    for kind in map(built_in, BUILT_IN):
        build_everything(ctx)
        list(kind().apply(ctx) or ())
        ctx.keep_only(kind.preserves)
        ctx.assert_sound()
        once = rewrite(input_binary(name), kind.name).binary
        assert rewrite(once, kind.name).binary is once


@pytest.mark.parametrize("name", EXPECTED)
def test_any_numbering_has_one_canonical_form_with_the_same_code(name):
    binary = input_binary(name)
    canonical = rewrite(binary, "canonicalize-ids")
    assert canonical.sites == ()
    assert rewrite(renumbered(binary, random.Random(name)), "canonicalize-ids").binary == canonical.binary
    assert len(canonical.binary) == len(binary)
    assert compare_modules(binary, canonical.binary).sites == ()
    assert read_module(canonical.binary).bound < 1 << 16


def test_a_canonical_pack_is_smaller_than_spirv_opts():
    pack = [input_binary(name) for name in EXPECTED if name.startswith(("fz", "rt", "mob"))]
    ours, theirs = (
        len(lzma.compress(b"".join(rewrite(binary, spec).binary for binary in pack)))
        for spec in ("canonicalize-ids", "exec:spirv-opt --canonicalize-ids {in} -o {out}")
    )
    assert ours < 0.9 * theirs


def test_strip_debug_leaves_no_debug_information():
    stripped = rewrite(input_binary("all_debug_info"), "strip-debug")
    assert stripped.sites == () and validate(stripped.binary) is None
    text = disassemble(stripped.binary)
    assert not [word for word in ("Debug", "OpName", "OpString", "OpLine", "OpSource", "non_semantic") if word in text]


def test_strip_debug_keeps_what_printf_needs():
    head = 'OpExtension "SPV_KHR_non_semantic_info"; %set = OpExtInstImport "NonSemantic.DebugPrintf"'
    debug = '%file = OpString "a.comp"; %format = OpString "x"'
    binary = module("OpLine %file 1 1; %said = OpExtInst %void %set 1 %format %x", head=head, debug=debug)
    ctx = Named.of(rewrite(binary, "strip-debug").binary)
    assert [inst.string(0) for inst in ctx.module.sources] == ["x"]
    assert [inst.opcode for inst in ctx.main.blocks[0].body] == [Op.Load, Op.ExtInst, Op.Return]
    ctx.assert_sound()


@pytest.mark.parametrize("shape", LARGE)
@pytest.mark.slow
def test_long_chains_meet_no_recursion_limit(shape):
    binary = LARGE[shape](9000)
    result = rewrite(binary, "eliminate-float-equals-zero", *CLEAN_UPS)
    assert len(result.sites) > 1000
    assert bool(compare_modules(binary, result.binary).sites) == (shape != "chain of types")


def test_a_damaged_module_gives_a_result_or_a_one_line_error():
    rng, results = random.Random(2), 0
    for name in list(EXPECTED) * 10:
        data = damaged(input_binary(name), rng)
        try:
            compare_modules(input_binary(name), rewrite(data, *rng.sample(list(BUILT_IN), 4)).binary)
            results += 1
        except GpuvalError as error:
            assert "\n" not in str(error)
    assert results > 100
