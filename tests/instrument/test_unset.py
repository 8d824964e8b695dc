"""Which variables get a stand-in, as they may be used before they are set."""

import pytest

from gpuval.harness.job_builder import flow_of, runnable_entries
from gpuval.spirv.analysis.local_variables import LocalVariables
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module
from tests.check.pairs import binary, compile_all, compute, fragment

SWITCH = "float v; switch (i) {{ case 0u: v = 1.0; break; case 1u: {} default: v = x; }} dst[i] = v;"
GET = "void inner(out float r) {{ if (p.on) r = 1.0; else {} }} void get(out float r) {{ inner(r); }}"
STRUCT = "struct S { float a; vec2 b[2]; };"
LENGTH = "layout(constant_id = 0) const uint N = 1u;"
ALWAYS_SET = {
    "on both branches": compute("float v; if (x > 0.5) v = x; else v = 2.0; dst[i] = v;"),
    "in every case": compute(SWITCH.format("v = 2.0; break;")),
    "by falling through": compute(SWITCH.format("dst[0] = x;")),
    "or else returned": compute("float v; if (x > 0.5) v = x; else return; dst[i] = v;"),
    "in a loop that always runs": compute("float v; do { v = x; x -= 1.0; } while (x > 0.0); dst[i] = v;"),
    "as an out parameter": compute("float y; get(y); dst[i] = y;", GET.format("r = 2.0;")),
    "an output on both branches": fragment("if (uv.x > 0.5) color = uv.xyxy; else color = vec4(1.0);"),
    "an output, or else discarded": fragment("if (uv.x > 0.5) color = uv.xyxy; else discard;"),
    "by components": compute("vec2 v; v.x = x; v.y = v.x * 2.0; dst[i] = dot(v, v);"),
    "as far as it is read": compute("vec3 v; v.y = x; dst[i] = v.y;"),
    "by members": compute("S v; v.a = x; v.b[1] = vec2(x); v.b[0] = v.b[1]; S w = v; dst[i] = w.b[i % 2u].x;", STRUCT),
    "by modf": compute("vec2 v; v.x = modf(x, v.y); dst[i] = dot(v, v);"),
    "an output by components": fragment("color.rg = uv; color.ba = uv;"),
}
MAY_BE_UNSET = {
    "on one branch": compute("float v; if (x > 0.5) v = x; dst[i] = v;"),
    "in all cases but one": compute(SWITCH.format("break;")),
    "from itself on one branch": compute("float v; if (x > 0.5) v = x; else v += 2.0; dst[i] = v;"),
    "in part on one branch": compute("vec2 v; if (x > 0.5) v = vec2(x); else v.x = x; dst[i] = v.y;"),
    "in a loop that may not run": compute("float v; while (x > 0.0) { v = x; x -= 1.0; } dst[i] = v;"),
    "after a break": compute("float v; do { if (x > 9.0) break; v = x; x -= 1.0; } while (x > 0.0); dst[i] = v;"),
    "for the next trip": compute("float v; for (int n = 0; n < 3; n++) { if (x > 0.5) dst[i] = v; v = x; }"),
    "by a function": compute("if (x > 0.5) v = x; else set(); dst[i] = v;", "float v; void set() {}"),
    "read by a function": compute("get(); if (x > 0.5) v = x; else v = 1.0;", "float v; void get() { dst[0] = v; }"),
    "as an out parameter on one branch": compute("float y; get(y); dst[i] = y;", GET.format("return;")),
    "as an out parameter that is read": compute("float y; get(y); dst[i] = y;", GET.format("r += 2.0;")),
    "an output, or else returned": fragment("if (uv.x > 0.5) color = uv.xyxy; else if (uv.y > 0.5) discard;"),
    "in the component that is read": compute("vec3 v; v.x = x; v.z = x; dst[i] = v.y;"),
    "in one member of all that is read": compute("S v; v.a = x; v.b[1] = vec2(x); S w = v; dst[i] = w.a;", STRUCT),
    "where an index may read": compute("S v; v.a = x; v.b[1] = vec2(x); dst[i] = v.b[i % 2u].x;", STRUCT),
    "unless an index hits it": compute("vec2 v; v[i % 2u] = x; dst[i] = v.x;"),
    "in another element of a long array": compute("float v[99]; v[3] = x; dst[i] = v[4];"),
    "in an array of a length to come": compute("float v[N]; v[0] = x; dst[i] = v[i];", LENGTH),
    "an output with no alpha": fragment("color.rg = uv; color.b = 1.0;"),
}
SHADERS = ALWAYS_SET | MAY_BE_UNSET


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all(SHADERS.values())


@pytest.mark.parametrize("name", SHADERS)
def test_a_variable_is_set_only_if_it_is_on_every_path(name):
    ctx = Context(read_module(binary(SHADERS[name])))
    flow = flow_of(ctx, runnable_entries(ctx)[0])
    variables = (each for each in ctx.module.instructions() if each.opcode == Op.Variable)
    named = [each for each in variables if ctx.name(each.id) in ("v", "color", "param")]
    unset = [
        ctx.analysis(LocalVariables).may_be_unset(each, ctx.function_of(each) or flow.functions[0]) for each in named
    ]
    assert named and any(unset) == (name in MAY_BE_UNSET)
