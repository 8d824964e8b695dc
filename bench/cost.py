"""How well `--cost` tells a known slowdown, and how often it sees one that is not there.

python -m bench.cost [ROUNDS]
"""

import sys
from statistics import median

from gpuval.commands.cost.timing import InputToTime
from gpuval.engine.flow import CheckInputs, run_checks
from gpuval.harness.inputs.search import Search
from gpuval.harness.module_names import SHADER
from gpuval.pairs.modules import paired
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.runtime.devices import select_devices
from gpuval.spirv.tools.glsl import GlslSource, build

_LOOP = "float work(float s) {{ for (int k = 0; k < {trips}; k++) s = sin(s) + 1.0; return s > 5.0 ? 1.0 : 0.5; }}"
_STAGES = {
    "comp": "layout(local_size_x = 64) in; layout(binding = 0) readonly buffer A { float a[]; };"
    "layout(binding = 1) buffer B { float b[]; };"
    "void main() { b[gl_GlobalInvocationID.x] = work(a[gl_GlobalInvocationID.x]); }",
    "frag": "layout(location = 0) in float x; layout(location = 0) out vec4 c; void main() { c = vec4(work(x)); }",
    "vert": "layout(location = 0) in float x; void main() { gl_Position = vec4(work(x)); }",
}


def _module(stage: str, trips: int, name: str = "work") -> bytes:
    text = f"#version 450\n{_LOOP.format(trips=trips)}\n{_STAGES[stage]}".replace("work", name)
    return build(GlslSource(text, stage, "vulkan1.1"), f"loop.{stage}")


def main() -> None:
    rounds = int(sys.argv[1]) if sys.argv[1:] else 5
    print("device | stage | ten times the trips: median ratio, told | the same code: told")
    for device in (each for each in select_devices(["all"]) if not each.route.as_phone):
        with DevicePool([device], Settings(search=Search(budget=0, finite=True), timeout=60)) as pool:
            for stage in _STAGES:
                costs = []
                for rewrite in (_module(stage, 400), _module(stage, 40, "renamed")):
                    modules = paired(stage, _module(stage, 40), rewrite, ("original", "rewrite"))
                    inputs, kept = CheckInputs(stage, {SHADER: modules}, (), True), InputToTime()
                    (check,) = run_checks(inputs, pool, {device: [kept.consider]}).checks
                    costs.append([kept.measure_cost(check.ledger, pool, device) for _ in range(rounds)])
                slower, same = (f"{sum(cost.significant for cost in each)} of {rounds}" for each in costs)
                ratio = median(cost.ratio or 0 for cost in costs[0])
                print(f"{device.driver} {device.driver_version} | {stage} | {ratio:.1f}, {slower} | {same}")


if __name__ == "__main__":
    main()
