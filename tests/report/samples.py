"""Results of every kind, with no device behind them."""

import numpy as np
from msgspec.structs import replace

from gpuval.base.frame_step import FrameStep
from gpuval.compare.arrays import bits
from gpuval.engine.picturing import picture_of
from gpuval.results.cures import Cost, Remedy
from gpuval.results.hazards import Hazard, HazardKind
from gpuval.results.result import THE_CAPTURE, Doubt, DoubtKind, Excerpt, Result, Row, SiteEvidence, Verdict, Witness
from gpuval.results.run_record import DeviceDetails, RunRecord

PIPE, SWIFT = "llvmpipe (LLVM 23.1.1, 256 bits)", "SwiftShader Device (Subzero)"
PHONE = "emulated-phone (an emulation on lavapipe)"
HOSTILE = "[bold]<script>window.hit=1</script><img src=x onerror='window.hit=1'><!--&\x1b[2J\x00\n\udcff\uffff é.frag"
RAN = SiteEvidence(
    description="x == 0",
    pass_name="eliminate-float-equals-zero",
    location="glow.frag:12:9",
    executed=True,
    executions=4096,
    operands=("zero", "outside"),
    outcomes=(False, True),
    flips=12,
)
NEVER = SiteEvidence(description="y != 0", pass_name="eliminate-float-equals-zero", location="glow.frag:20:5")
NEGATIVE_BASE = Hazard(
    kind=HazardKind.UNDEFINED,
    location="fog.frag:6",
    text="pow of a negative base",
    outputs=("color",),
    inputs={"depth": "-0.5"},
    fix="use max(x, 0.0)",
)
RUN = RunRecord(
    time="2026-03-04T05:06:07Z",
    version="0.2.0",
    command="gpuval check shaders -d all --html report",
    devices=(
        DeviceDetails(
            name=PHONE, host="rack-3", serial="R58M12ABCDE", driver="Mesa", driver_version="26.0.1", api_version="1.4.0"
        ),
    ),
)
OVERFLOW = Hazard(kind=HazardKind.PRECISION, location="fog.frag:8", text="mediump overflows", extreme=True)


def picture():
    y, x = np.mgrid[:32, :48]
    original = np.stack([x / 64, y / 32, np.full(x.shape, 0.25), np.ones(x.shape)], axis=-1)
    rewrite = original.copy()
    rewrite[5, 3, 1] = 0.75
    rewrite[20, 40, 0] = np.nan
    return pictured(original.astype("f4"), rewrite.astype("f4"), original.astype("f4"))


def pictured(*sides, name="color", where=None):
    """The finding is all that is unequal, unless `where` is given."""
    where = bits(sides[-1]) != bits(sides[1 if len(sides) > 2 else 0]) if where is None else where
    y, x, _ = np.argwhere(where)[0]
    return picture_of(name, sides, where, (x, y))


def differs(name="glow.frag", device=PIPE, **fields):
    witness = Witness(
        element="color pixel (3, 5).g",
        original="0.15625",
        rewrite="0.75",
        expected="0.15625",
        differing=2,
        compared=6144,
        max_ulp=18874368,
        location="glow.frag:12:9",
        inputs={"params.mode": "7", "params.gain": "-0.0"},
        needs=("denormal",),
        first_pass="eliminate-float-equals-zero",
        bundle="findings/glow.gpuval",
    )
    defaults = {
        "reason": "the outputs differ",
        "sites": (RAN, NEVER),
        "witness": witness,
        "runs": 24,
        "command": "gpuval check glow.frag -p eliminate-float-equals-zero:epsilon=0 -p unify-const -d 0 --seed 7",
        "rows": (Row("particles[17].vel.y", "1.0", "nan(0x7fc00000)"),),
        "pictures": (picture(),),
        "disassembly_diff": "@@ -1 +1 @@\n-%9 = OpFOrdEqual\n+%9 = OpFOrdLessThan\n %10 = OpSelect",
        "seconds": 0.25,
    }
    return Result(name=name, device=device, verdict=Verdict.DIFFERS, **{**defaults, **fields})


def result(verdict, name=None, device=PIPE, **fields):
    return Result(name=name or f"{verdict}.comp", device=device, verdict=Verdict(verdict), **fields)


def mixed():
    return [
        result("same", sites=(RAN,), runs=24, notes=("the output was constant",), workaround="not needed here"),
        result("unexercised", reason="1 of 2 sites never ran", sites=(RAN, NEVER)),
        result("error", reason="error.comp: not SPIR-V"),
        result("crash", reason="the driver died on the rewrite", known="vendor ticket 12"),
        differs(),
    ]


def doubted():
    return result("fixed", reason="cured", doubts=(Doubt(DoubtKind.UNOBSERVABLE, "Coherent was dropped"),))


def fragile():
    return result("fragile", "fog.frag", reason="1 hazard reaches an output", hazards=(OVERFLOW, NEGATIVE_BASE), runs=8)


def cured():
    cost = Cost(ratio=1.25, low=1.2, high=1.3, text="1.25 times the original (1.20 to 1.30)")
    remedies = (
        Remedy(passes=("scalarize",), sites=("fog.frag:9",), command="gpuval opt fog.frag -p scalarize", cost=cost),
        Remedy(passes=("guard-pow", "unify-const")),
    )
    return result("fixed", "fog.frag", PHONE, cures=("scalarize", "split-clamp"), remedies=remedies, runs=8)


def hostile():
    site = SiteEvidence(description=HOSTILE, pass_name=HOSTILE, location=HOSTILE, executed=True)
    return differs(
        HOSTILE,
        HOSTILE,
        reason=HOSTILE,
        sites=(site,),
        witness=Witness(element=HOSTILE, original="1", rewrite="2", location=HOSTILE, inputs={HOSTILE: HOSTILE}),
        notes=(HOSTILE,),
        rows=(Row(HOSTILE, HOSTILE, HOSTILE),),
        pictures=(replace(picture(), name=HOSTILE),),
        excerpts=(Excerpt(location=HOSTILE, line=1, first=1, lines=(HOSTILE,), version=HOSTILE),),
        hazards=(Hazard(kind=HazardKind.RACE, location=HOSTILE, text=HOSTILE, fix=HOSTILE),),
        remedies=(Remedy(passes=(HOSTILE,), sites=(HOSTILE,), command=HOSTILE),),
        disassembly_diff=HOSTILE,
    )


SKY, WALL = ("aa.vert.spv", "sky.frag.spv"), ("aa.vert.spv", "wall.frag.spv")


def in_frame(result, index, shaders=WALL):
    """The result as that of a frame's step. The events are 10, 20 and so on."""
    event = 10 * (index + 1)
    step = FrameStep(
        frame="frame",
        event=event,
        index=index,
        call="vkCmdDraw(4, 1)",
        markers=("scene", "opaque"),
        shaders=shaders,
        captured_on="a phone",
    )
    return replace(result, name=f"frame@{event}", step=step)


def frame_of_300(device=PIPE):
    """The sky is right. The walls are wrong from event 1010 on, and the last step crashes."""
    witness = Witness(
        element="color0(3, 5).g",
        original="22",
        expected="70",
        original_from=f"{THE_CAPTURE}, made on a phone",
        expected_from=device,
        between_devices=True,
    )
    wrong = result("differs", reason="the capture differs", witness=witness)
    same = result("same", reason="meets the capture", runs=1)
    idle = result("unexercised", reason="the shader wrote nothing", runs=1)
    dropped = result("unsupported", reason="the frame does not carry a geometry shader")
    steps = [(same, SKY)] * 60 + [(same, WALL)] * 40 + [(wrong, WALL)] * 50 + [(idle, SKY), (wrong, WALL)] * 50
    steps += [(dropped, SKY), (dropped, WALL)] * 24 + [(idle, WALL), (result("crash", reason="it died"), SKY)]
    return [in_frame(replace(each, device=device), index, shaders) for index, (each, shaders) in enumerate(steps)]
