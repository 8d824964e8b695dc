"""Set GPUVAL_AMBER to Google's program to have it run each reproducer too."""

import io
import json
import os
import re
import subprocess
import zipfile

import pytest

from gpuval.commands.check.scripts import script_plan
from gpuval.pool.settings import Settings
from gpuval.spirv.tools.sources import Input
from tests.check.pairs import compile_all, compute, diff, fragment, pool_for

IMAGE = "layout(binding = 3, rgba16f) uniform image3D volume; layout(binding = 4) uniform samplerBuffer texels;"
PUSH = "layout(push_constant) uniform Push { float END; }; layout(constant_id = 2) const float K = 0.0;"
BYTES = "layout(binding = 3) buffer Bytes { uint8_t bytes[]; };"
TEXTURES = "layout(binding = 0) uniform texture2D maps[2]; layout(binding = 1) uniform sampler how;"
PAIRS = {
    "the sign of a zero": compute("dst[i] = <<-0.0|0.0>>;"),
    "push and specialisation constants": compute("dst[i] = END * K * <<1.0|2.0>>;", PUSH),
    "one channel of an image": compute(
        "imageStore(volume, ivec3(i, 0, 1), texelFetch(texels, 0).<<xyzw|xyzx>>);", IMAGE
    ),
    "one byte": compute("bytes[4 * i + 1] = uint8_t(<<7|8>>);", BYTES, "EXT_shader_8bit_storage"),
    "a race": compute("dst[0] += <<1.0|2.0>>;"),
    "textures": fragment("color = texture(sampler2D(maps[1], how), uv) + <<0.0|1.0>>;", TEXTURES),
    "a channel after undefined ones": fragment("vec3 unset; color = vec4(unset, <<1.0|0.5>>);"),
    "a gap in the targets": fragment("far = ivec2(uv.x, <<1|2>>);", "layout(location = 3) out ivec2 far;"),
    "depth": fragment("color = vec4(1); gl_FragDepth = <<0.25|0.5>>;"),
    "points": fragment("color = gl_PointCoord.<<xyxy|yxxy>>;"),
}


def first_miss(script, pool, tmp_path):
    """The line at which gpuval, and Amber if it is there, find the script to fail."""
    (path := tmp_path / "reproducer.amber").write_text(script)
    (result,) = script_plan(Input(path, path.name, False), Settings()).carry_out(pool)
    line = int(result.witness.location.rpartition(":")[2]) if result.verdict == "differs" else result.reason
    if amber := os.environ.get("GPUVAL_AMBER"):
        command = [amber, "-d", *re.search(r"amber (-v) (\S+)", script).groups(), path]
        environment = os.environ | {"VK_DRIVER_FILES": pool.devices[0].route.icd}
        said = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
        assert f"Line {line}: Verifier failed" in said
    return line


def first_expect_of_rewrite(script):
    return script[: script.index("\nEXPECT", script.index("# The rewrite\n"))].count("\n") + 2


def member(result, name):
    return zipfile.ZipFile(io.BytesIO(result.bundle)).read(name).decode()


@pytest.fixture(scope="module", autouse=True)
def compiled():
    compile_all(PAIRS.values())


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.sampled
def test_the_original_meets_the_reproducer_and_the_rewrite_misses_it(name, pool, tmp_path):
    script = member(diff(PAIRS[name], pool), "reproducer.amber")
    assert script.index("\nEXPECT") < script.index("# The rewrite\n")
    assert first_miss(script, pool, tmp_path) == first_expect_of_rewrite(script)


def test_with_a_reference_the_rewrite_alone_is_held_to_its_values(lavapipe, swiftshader, tmp_path):
    pair = compute("precise float y = x * 1.1; dst[i] = <<y == y|fma(x, 1.1, -y) == 0.0 || isinf(y)>> ? 1.0 : 0.0;")
    with pool_for(lavapipe, reference=swiftshader, finite=True) as pool:
        result = diff(pair, pool)
    assert result.workaround == "breaks it"
    script = member(result, "reproducer.amber")
    assert "# The original" not in script
    with pool_for(lavapipe) as here, pool_for(swiftshader) as there:
        assert first_miss(script, here, tmp_path) == first_expect_of_rewrite(script)
        path = tmp_path / "reproducer.amber"
        assert script_plan(Input(path, path.name, False), Settings()).carry_out(there)[0].verdict == "same"


def test_a_bundle_says_why_it_has_no_amber_script(pool):
    pair = fragment("color = texture(sky, uv.xyx) + <<0.0|1.0>>;", "layout(binding = 0) uniform samplerCube sky;")
    result = diff(pair, pool)
    assert "reproducer.amber" not in zipfile.ZipFile(io.BytesIO(result.bundle)).namelist()
    assert json.loads(member(result, "bundle.json"))["no_reproducer"] == "Amber has no cube or array image"
