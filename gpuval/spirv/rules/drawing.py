"""Lists what a device may choose when it turns primitives into fragments, tests them, and blends them into a target."""

from gpuval.spirv.rules.rule import Rule, RuleStatus, Text

_POSITIONS = "gpuval.instrument.rounding.positions.PositionSnapping"
_FACTS = "gpuval.instrument.rounding.images"
_SLACK = "gpuval.instrument.rounding.texels.Texels.find_slack"
_STATE = "gpuval.instrument.rounding.draw_state.vary_draws"

DRAWING_RULES = (
    # Coverage
    Rule(
        "A vertex keeps only subPixelPrecisionBits of its place in a pixel, as does one that clipping makes. So a "
        "pixel beside an edge may be covered or not.",
        Text.VERTEX_PROCESSING,
        ("vertexpostproc-viewport", "vertexpostproc-clipping"),
        RuleStatus.BOUNDED,
        code=(f"{_POSITIONS}._snap", f"{_FACTS}._describe_grid"),
        risk="A capture that does not give its device's bits is allowed the fewest, which are 4.",
    ),
    Rule(
        "A line that is not strict may be drawn in several ways, with each fragment up to one pixel off.",
        Text.RASTERISATION,
        ("primsrast-lines-basic", "primsrast-lines-bresenham"),
        RuleStatus.BOUNDED,
        code=(f"{_FACTS}._describe_primitives",),
        risk="Every device is allowed that, and the count of a line's fragments is not checked. A wide line's width is "
        "not varied.",
    ),
    Rule(
        "A point has the nearest size that the device supports. Those may be 1 apart, and may end below 64.",
        Text.RASTERISATION,
        ("primsrast-points",),
        RuleStatus.BOUNDED,
        code=(f"{_POSITIONS}._move_point_size",),
    ),
    Rule(
        "A point whose centre is outside the viewport may be dropped whole.",
        Text.VERTEX_PROCESSING,
        ("vertexpostproc-clipping",),
        RuleStatus.BOUNDED,
        code=(f"{_POSITIONS}._clip_point",),
    ),
    Rule(
        "A device that lacks standardSampleLocations may put a pixel's samples anywhere in it.",
        Text.RASTERISATION,
        ("primsrast-multisampling",),
        RuleStatus.NOT_CHECKED,
        risk="Such a device may be blamed for the edges in a multisampled target.",
    ),
    Rule(
        "A module that uses ClipDistance must declare the capability of that name.",
        Text.SPIRV,
        ("BuiltIn",),
        RuleStatus.NOT_CHECKED,
        code=("gpuval.findings.known_bugs.name_undeclared_clip",),
        risk="spirv-val lets such a module pass, and a device that then clips nothing is blamed.",
    ),
    # Depth
    Rule(
        "A depth is interpolated to about 1 part in 100,000 and then rounded, so a test that is nearly a tie may go "
        "either way.",
        Text.FUNDAMENTALS,
        ("fundamentals-floating-point",),
        RuleStatus.BOUNDED,
        code=(f"{_POSITIONS}._move_depth", f"{_FACTS}._describe_depth", _SLACK, _STATE),
        risk="Under a test for equal depths, a fragment is allowed to pass however far off its depth is.",
    ),
    Rule(
        "The unit of a depth bias is up to two steps of the format, and a polygon's slope may be taken along one axis.",
        Text.RASTERISATION,
        ("primsrast-depthbias-computation",),
        RuleStatus.BOUNDED,
        code=(f"{_FACTS}._describe_depth", _STATE),
    ),
    # Blending
    Rule(
        "Blending need be no more precise than its target, so each fragment of a pixel may add an error of its own.",
        Text.FRAMEBUFFER,
        ("framebuffer-blending",),
        RuleStatus.BOUNDED,
        code=(_SLACK, "gpuval.engine.layers.count_layers"),
        risk="The error is taken as two steps of the format, at the value that the pixel ends with. In a script, "
        "each draw counts as one fragment.",
    ),
    Rule(
        "A colour that is written to an sRGB target is encoded, and then becomes either neighbour.",
        Text.FRAMEBUFFER,
        ("framebuffer-blendoperations",),
        RuleStatus.BOUNDED,
        code=(_SLACK,),
    ),
)
