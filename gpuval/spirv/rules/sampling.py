"""Lists what a device may choose, and what is undefined, when a shader samples or queries an image."""

from gpuval.spirv.rules.rule import Rule, RuleStatus, Text

SAMPLING_RULES = (
    # The level of detail
    Rule(
        "The size of a pixel in texels may be estimated, within limits that the derivatives set.",
        Text.TEXTURES,
        ("textures-scale-factor",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.level_of_detail.LevelOfDetail._choose_scale_factor",),
    ),
    Rule(
        "A bias is clamped to maxSamplerLodBias, which may be as low as 2.",
        Text.TEXTURES,
        ("textures-level-of-detail-operation",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.level_of_detail.LevelOfDetail._clamp_bias",),
    ),
    Rule(
        "The level is undefined if the shader's least level is above the sampler's greatest.",
        Text.TEXTURES,
        ("textures-level-of-detail-operation",),
        RuleStatus.NOT_CHECKED,
        risk="A device may be blamed for the sample.",
    ),
    Rule(
        "A level keeps only mipmapPrecisionBits of fraction, and one halfway between two may select either.",
        Text.TEXTURES,
        ("textures-image-level-selection",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.level_of_detail.LevelOfDetail.choose",),
    ),
    Rule(
        "A queried level is as rough as that of a sample, and a device may limit one that is far out of range.",
        Text.TEXTURES,
        ("textures-lod-query",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.sampling.ImageReads._move_queried_level",
            "gpuval.instrument.rounding.sampling.ImageReads._move_query",
        ),
    ),
    Rule(
        "A cube's coordinates and derivatives are divided by the major axis, so a direction of zero gives no texel, "
        "and its quad no level.",
        Text.TEXTURES,
        ("textures-cube-map-coordinate-transform",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.lookup.ImageLookup.replace_if_no_direction",
            "gpuval.instrument.rounding.level_of_detail.lacks_direction_in_quad",
        ),
    ),
    Rule(
        "An implicit level is undefined if the image or sampler differs within the quad, unless the device has "
        "quadDivergentImplicitLod.",
        Text.TEXTURES,
        ("textures-derivative-image-operations",),
        RuleStatus.NOT_CHECKED,
        risk="A device may be blamed for the sample.",
    ),
    Rule(
        "The size of a level that the image lacks is undefined.",
        Text.IMAGES,
        ("images-spirv-queries",),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.outside_reads.OutsideReads.check_level",),
    ),
    # Choosing texels
    Rule(
        "A coordinate keeps only subTexelPrecisionBits of fraction.",
        Text.TEXTURES,
        ("textures-unnormalized-to-integer",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.lookup.ImageLookup._move_coordinate",),
    ),
    Rule(
        "An array layer halfway between two may be rounded to the even one, or up.",
        Text.TEXTURES,
        ("textures-unnormalized-to-integer",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.lookup.ImageLookup._choose_layer",),
    ),
    Rule(
        "Where a direction is as near to two faces of a cube, the device chooses.",
        Text.TEXTURES,
        ("textures-cubemap-face-selection",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.lookup.ImageLookup._move_coordinate",),
    ),
    Rule(
        "The texel beyond a cube's corner is the device's choice.",
        Text.TEXTURES,
        ("textures-cubemapedge",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.lookup.ImageLookup._bound_weights",
            "gpuval.instrument.rounding.lookup.ImageLookup.gather_nearby",
        ),
    ),
    Rule(
        "The offset of a gather must be within the device's limits.",
        Text.ENVIRONMENT,
        ("VUID-RuntimeSpirv-OpImage-06376", "VUID-RuntimeSpirv-OpImage-06377"),
        RuleStatus.SCREENED,
        code=("gpuval.instrument.offsets.Offsets", "gpuval.runtime.vulkan.code_needs.check_constant_offsets"),
        risk="A computed offset is held to the least limits that Vulkan allows a device, and a constant one to this "
        "device's.",
    ),
    Rule(
        "The constant offset of a sample or a fetch must be within the device's limits.",
        Text.ENVIRONMENT,
        ("VUID-RuntimeSpirv-OpImageSample-06435", "VUID-RuntimeSpirv-OpImageSample-06436"),
        RuleStatus.CHECKED_FIRST,
        code=("gpuval.runtime.vulkan.code_needs.check_constant_offsets",),
    ),
    Rule(
        "With mirrored repeat, some devices give undefined values for an offset as large as the mip level.",
        Text.TEXTURES,
        ("textures-operation-validation",),
        RuleStatus.NOT_CHECKED,
        risk="Such a device may be blamed for the sample.",
    ),
    Rule(
        "A sample is undefined if its instruction, sampler and image do not suit each other, as with a depth compare "
        "on a plain sampler.",
        Text.TEXTURES,
        ("textures-operation-validation",),
        RuleStatus.NOT_CHECKED,
        risk="Generated resources follow the shader's declarations. Those of a script are bound as they are.",
    ),
    # Filtering
    Rule(
        "Texels are blended by weights of few bits, and as other fixed-function arithmetic to about 1 part in 100,000.",
        Text.TEXTURES,
        ("textures-texel-linear-filtering",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.lookup.ImageLookup.filter_nearby",),
        risk="A blend may also be off by one step of the image's format, as GPUs filter at that precision.",
    ),
    Rule(
        "Anisotropic filtering may be done in any way.",
        Text.TEXTURES,
        ("textures-texel-anisotropic-filtering",),
        RuleStatus.BOUNDED,
        code=(
            "gpuval.instrument.rounding.level_of_detail.LevelOfDetail.move_in_footprint",
            "gpuval.instrument.rounding.lookup.ImageLookup._free_if_anisotropic",
        ),
        risk="A blend of samples within the pixel passes. What some other texel of the image would explain is a doubt, "
        "even if it is a real fault.",
    ),
    Rule(
        "A compressed texel is decoded as the Khronos Data Format Specification says, and devices do so roughly.",
        Text.COMPRESSION,
        ("appendix-compressedtex-bc",),
        RuleStatus.BOUNDED,
        code=("gpuval.instrument.rounding.images._find_format_errors",),
        risk="The figures are gpuval's: one step of 8 bits, and 0.03 more for BC1 to BC5.",
    ),
    Rule(
        "A filtered depth compare may be computed in any way that gives a value from 0 to 1.",
        Text.TEXTURES,
        ("textures-depth-compare-operation",),
        RuleStatus.OWN_BOUND,
        code=(
            "gpuval.instrument.rounding.lookup.ImageLookup._reweigh_compares",
            "gpuval.instrument.rounding.own_bounds.OwnBound.FILTERED_COMPARE",
        ),
    ),
)
