"""SPIR-V in a header is read, or else counted as not checked. It never vanishes."""

import base64
import struct
from pathlib import Path

import pytest

from gpuval.base.errors import InputError
from gpuval.loaders import file_kinds
from gpuval.loaders.search import find_inputs
from gpuval.spirv.tools.programs import compile_glsl
from gpuval.spirv.tools.sources import load_shader


@pytest.fixture(scope="module")
def binary():
    body = "layout(binding = 0) buffer B { float v[]; }; void main() { v[gl_GlobalInvocationID.x] += 1.0; }"
    return compile_glsl(f"#version 450\n{body}", "comp")


def listed(binary, unit="<I", spelling="0x{:08x}", line_end="\n", comma=", "):
    padded = binary + bytes(-len(binary) % struct.calcsize(unit))
    numbers = [spelling.format(number) for (number,) in struct.iter_unpack(unit, padded)]
    return (comma + line_end).join(comma.join(numbers[at : at + 8]) for at in range(0, len(numbers), 8))


def array(elements, name="code"):
    return f"// 上\nconst T {name}[] = {{\n{elements}\n}};\n"


def string(text):
    return f'const char code[] = "{text}";\n'


CONTINUED = " \\\n"
READABLE = {
    "macro": lambda b: "#define CODE { \\\n" + listed(b, line_end=CONTINUED) + " \\\n}\n",
    "macro without braces": lambda b: "#define CODE \\\n" + listed(b, line_end=CONTINUED) + "\n#define SIZE 0x10\n",
    "macro of bytes": lambda b: "#define CODE \\\r\n" + listed(b, "B", "{}", " \\\r\n") + "\r\n",
    "utf-16": lambda b: array(listed(b)).encode("utf-16"),
    "utf-16-le": lambda b: array(listed(b)).replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda b: array(listed(b)).encode("utf-16-be"),
    "utf-32": lambda b: array(listed(b)).encode("utf-32"),
    "an old one in a comment": lambda b: f"/* {listed(b)} */" + array(listed(b)),
}
UNREADABLE = {
    "casts": lambda b: array(listed(b, "B", "(char)0x{:02x}")),
    "std::byte": lambda b: array(listed(b, "B", "std::byte{{{}}}")),
    "characters": lambda b: array(listed(b, "B", "'\\x{:02x}'")),
    "octal": lambda b: array(listed(b, "B", "0{:o}")),
    "a macro around each word": lambda b: array(listed(b, "<I", "UINT32_C(0x{:08x})")),
    "a macro for the version": lambda b: array("0x07230203, VERSION, " + listed(b[8:])),
    "digit separators": lambda b: array(listed(b, "<I", "0x{:09_x}").replace("_", "'")),
    "16 bits": lambda b: array(listed(b, "<H", "0x{:04x}")),
    "64 bits": lambda b: array(listed(b, "<Q", "0x{:016x}ull")),
    "swapped words": lambda b: array(listed(b, ">I")),
    "big-endian bytes": lambda b: array(listed(b"".join(b[n : n + 4][::-1] for n in range(0, len(b), 4)), "B", "{}")),
    "hex escapes": lambda b: string(listed(b, "B", "\\x{:02x}", '"\n"', "")),
    "octal escapes": lambda b: string(listed(b, "B", "\\{:03o}", '"\n"', "")),
    "some escapes": lambda b: string(repr(b)[2:-1]),
    "hex digits": lambda b: string(b.hex()),
    "base64": lambda b: string(base64.b64encode(b).decode()),
}
ENUM = "".join(f"    Op{n} = {n},\n" for n in range(60))
NO_MODULE = {
    "the magic number": f"static const unsigned MagicNumber = 0x07230203;\nenum Op {{\n{ENUM}}};",
    "macros": "#define MAGIC 0x07230203\n" + "".join(f"#define OP{n} {n}\n" for n in range(60)),
    "an emitter": "uint32_t header[] = {0x07230203, 0x00010000, 0, bound, 0};\n" + "emit(1, 2);\n" * 60,
    "a table": array(", ".join(map(str, range(1000)))),
}


@pytest.mark.parametrize("form", READABLE)
def test_a_form_that_is_read(write, binary, form):
    write("in/a.h", READABLE[form](binary))
    (found,) = find_inputs(["in"]).inputs
    assert load_shader(found.path, found.build) == binary


@pytest.mark.parametrize("form", UNREADABLE)
def test_a_form_that_is_not_read_is_refused_by_name(write, binary, form):
    write("in/alone.h", UNREADABLE[form](binary))
    write("in/both.h", UNREADABLE[form](binary) + array(listed(binary), "plain"))
    write("in/other.rs", UNREADABLE[form](binary))
    found = find_inputs(["in"])
    alone, plain, beside = found.inputs
    assert [each.name for each in found.not_checked] == ["other.rs"]
    assert load_shader(plain.path, plain.build) == binary
    for source in (alone, beside):
        with pytest.raises(InputError, match=source.path.name):
            load_shader(source.path, source.build)


@pytest.mark.parametrize("form", NO_MODULE)
def test_a_header_with_no_module_is_no_input(write, form):
    write("in/a.h", NO_MODULE[form])
    found = find_inputs(["in"])
    assert (found.inputs, found.not_checked) == ([], [])


def test_a_header_that_is_too_large_to_search_is_counted(write, binary, monkeypatch):
    monkeypatch.setattr(file_kinds, "MAX_MODULE_BYTES", 1000)
    write("in/a.h", " " * 1000 + array(listed(binary)))
    assert [each.name for each in find_inputs(["in"]).not_checked] == ["a.h"]


def test_an_unread_module_is_counted_and_fails_a_strict_run(gpuval, write, binary):
    write("in/a.spv", binary)
    write("in/b.h", UNREADABLE["base64"](binary))
    assert list(gpuval("check", Path("in"), "-p", "strip-debug").not_checked) == ["b.h"]
    assert gpuval("check", Path("in"), "-p", "strip-debug", "--strict").verdicts["b.h"] == "error"
