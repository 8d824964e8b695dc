import random
import struct

import pytest

from gpuval.base.errors import InputError
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, word_offsets, write_module
from gpuval.spirv.tools.programs import assemble, compile_glsl, disassemble, run_tool
from gpuval.spirv.tools.validation import validate
from tests.passes.edits import damaged
from tests.spirv.modules import module
from tests.support import EXPECTED, input_binary

SAMPLE = input_binary("fz_mode_seven")


def with_word(binary, index, word):
    return binary[: 4 * index] + struct.pack("<I", word) + binary[4 * index + 4 :]


def swapped(binary):
    return b"".join(binary[at : at + 4][::-1] for at in range(0, len(binary), 4))


@pytest.mark.parametrize("name", EXPECTED)
def test_read_then_write_gives_the_same_bytes_in_either_order(name):
    binary = input_binary(name)
    assert write_module(read_module(binary)) == binary
    assert write_module(read_module(swapped(binary))) == swapped(binary)
    assert write_module(read_module(swapped(binary)), big_endian=False) == binary


@pytest.mark.parametrize("name", EXPECTED)
def test_ids_are_where_the_disassembler_sees_them(name):
    text = run_tool("spirv-dis", "--raw-id", "--no-header", "-", data=input_binary(name)).stdout.decode()
    theirs = [int(word[1:]) for word in text.split() if word[0] == "%" and word[1:].isdigit()]
    instructions = read_module(input_binary(name)).instructions()
    assert [id for i in instructions for id in (i.id, i.type, *i.operand_ids()) if id] == theirs


def test_origins_are_word_offsets():
    offsets = word_offsets(read_module(SAMPLE))
    assert all(inst.origin == offset for inst, offset in offsets.items())
    assert all(struct.unpack_from("<H", SAMPLE, 4 * offset) == (inst.opcode,) for inst, offset in offsets.items())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "word 0: not SPIR-V: the file is empty"),
        (b"#version 450\n", "word 0: not SPIR-V: the magic number is missing"),
        (SAMPLE[:12], "word 3: truncated: ends inside the header"),
        (SAMPLE[:-4], "truncated: ends inside a function"),
        (SAMPLE[:24], "word 5: truncated: OpCapability runs past the end"),
        (with_word(SAMPLE, 1, 0x10700), "word 1: version 0x10700"),
        (with_word(SAMPLE, 3, 1 << 22), "word 3: id bound 4,194,304 is over the limit"),
        (with_word(SAMPLE, 3, 4), "is outside the bound 4"),
        (with_word(SAMPLE, 5, 2 << 16 | 65000), "word 5: unknown opcode 65000"),
        (with_word(SAMPLE, 5, Op.Capability), "word 5: an instruction of length 0"),
        (SAMPLE.replace(b"\n", b"\r\n"), "damaged by line-end conversion"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named_in_one_line(data, message):
    with pytest.raises(InputError) as caught:
        read_module(data, "a.spv")
    assert str(caught.value).startswith("a.spv: word ")
    assert message in str(caught.value)


def test_a_cut_at_any_word_is_refused():
    for length in range(0, len(SAMPLE), 4):
        with pytest.raises(InputError):
            read_module(SAMPLE[:length])


def test_a_damaged_file_is_refused_or_comes_back_whole():
    rng, accepted = random.Random(1), 0
    for name in list(EXPECTED) * 15:
        data = damaged(input_binary(name), rng)
        try:
            assert write_module(read_module(data)) == data
            accepted += 1
        except InputError as error:
            assert "\n" not in str(error)
    assert 100 < accepted < 500


def test_the_tools_say_what_is_wrong():
    assert "OpEntryPoint GLCompute" in disassemble(SAMPLE)
    assert validate(module()) is None and validate(swapped(SAMPLE)) is None and validate(b"")
    assert "FAdd" in validate(module("%bad = OpFAdd %int %x %x"))
    with pytest.raises(InputError, match=r"a\.spvasm: .*OpNonsense"):
        assemble("OpNonsense", name="a.spvasm")
    with pytest.raises(InputError, match=r"a\.comp: line 2"):
        compile_glsl("#version 450\nvoid main() { nothing = 1; }", "comp", name="a.comp")
