"""A Job is all that a device needs, as plain data. Formats and enums use Vulkan's names without their prefix.

Steps run in order, and each sees what those before it wrote. Resources live for one Job.
"""

from typing import Literal

from msgspec import Struct

JOB_VERSION = 1

ImageView = Literal["1d", "2d", "3d", "cube", "1d_array", "2d_array", "cube_array"]
DescriptorKind = Literal[
    "storage_buffer",
    "uniform_buffer",
    "storage_texel_buffer",
    "uniform_texel_buffer",
    "storage_image",
    "sampled_image",
    "combined_image_sampler",
    "sampler",
    "input_attachment",
]
Wrap = Literal["repeat", "mirrored_repeat", "clamp_to_edge", "clamp_to_border", "mirror_clamp_to_edge"]
Area = tuple[int, int, int, int]  # x, y, width and height
IndexType = Literal["UINT8", "UINT16", "UINT32"]
STENCIL_OPERATIONS = (
    *("KEEP", "ZERO", "REPLACE", "INVERT"),
    *("INCREMENT_AND_CLAMP", "DECREMENT_AND_CLAMP", "INCREMENT_AND_WRAP", "DECREMENT_AND_WRAP"),
)
BLEND_OPERATIONS = ("ADD", "SUBTRACT", "REVERSE_SUBTRACT", "MIN", "MAX")
_WEIGHTS = [f"{side}_{part}" for side in ("SRC", "DST", "CONSTANT", "SRC1") for part in ("COLOR", "ALPHA")]
BLEND_FACTORS = ("ZERO", "ONE", "SRC_ALPHA_SATURATE", *_WEIGHTS, *(f"ONE_MINUS_{weight}" for weight in _WEIGHTS))


class Buffer(Struct, frozen=True, tag="buffer", omit_defaults=True):
    """A buffer and its initial bytes."""

    data: bytes
    # (byte offset, buffer name): the device writes that buffer's 64-bit address there.
    # A Read gives back the bytes of `data` at those places, so that outputs do not depend on addresses.
    addresses: tuple[tuple[int, str], ...] = ()


class Image(Struct, frozen=True, tag="image", omit_defaults=True):
    """An image: its format, its dimensions and its initial texels."""

    format: str  # "R32G32B32A32_SFLOAT", "D32_SFLOAT"
    size: tuple[int, int, int]
    # Packed texels: by mip level, layer, z, y, x. Empty means zeros. A multisampled image is packed by sample, layer,
    # y, x, and may be given one sample to stand for all. Of a depth-stencil format, only depth is packed, and 24
    # bits of it fill the low bytes of a word. A compressed format is packed by whole blocks, and can only be sampled.
    data: bytes = b""
    view: ImageView = "2d"
    layers: int = 1  # six for each cube
    mips: int = 1
    samples: int = 1
    stencil: bytes = b""  # of a depth-stencil format: a byte for each texel, in the order of `data`. Empty means zeros
    # With these, `data`, `stencil` and each Read have only these rectangles, each padded to a multiple of four texels.
    # All other texels are undefined. It is for a plain 2d image.
    areas: tuple[Area, ...] = ()


class Sampler(Struct, frozen=True, tag="sampler", omit_defaults=True):
    """A sampler: how an image is filtered, wrapped and compared when a shader samples it."""

    mag_filter: Literal["nearest", "linear"] = "nearest"
    min_filter: Literal["nearest", "linear"] = "nearest"
    mip_filter: Literal["nearest", "linear"] = "nearest"
    wrap: tuple[Wrap, Wrap, Wrap] = ("repeat", "repeat", "repeat")
    border: str = "FLOAT_TRANSPARENT_BLACK"
    compare: str | None = None  # "LESS_OR_EQUAL"
    min_lod: float = 0.0
    max_lod: float = 1000.0
    normalized: bool = True
    lod_bias: float = 0.0
    anisotropy: float = 0.0  # the most that it may use; 0 turns it off


Resource = Buffer | Image | Sampler


class Descriptor(Struct, frozen=True, omit_defaults=True):
    """One descriptor: the resource that a shader sees through it, and which part of that resource."""

    resource: str
    sampler: str | None = None  # for a combined image sampler
    format: str | None = None  # for a texel buffer
    offset: int = 0
    size: int | None = None  # None: to the buffer's end
    base_mip: int = 0
    swizzle: str = "RGBA"  # for a sampled image: the channel that each component gets, or 0 or 1
    stencil: bool = False  # for a sampled image: the shader gets its stencil, as an unsigned integer, and not its depth


class Binding(Struct, frozen=True, omit_defaults=True):
    """The descriptors at one set and binding number."""

    set: int
    binding: int
    kind: DescriptorKind
    descriptors: tuple[Descriptor, ...]  # several for a descriptor array
    attachment: int = 0  # the InputAttachmentIndex of the first descriptor


class Shader(Struct, frozen=True, omit_defaults=True):
    """An entry point of one of the Job's modules, with values for its specialisation constants."""

    module: str
    entry: str = "main"
    spec: tuple[tuple[int, bytes], ...] = ()  # (SpecId, value)


class Indirect(Struct, frozen=True, omit_defaults=True):
    """Where the device reads the counts of a dispatch or a draw. The step's own counts must be the same."""

    buffer: str
    offset: int = 0


class Dispatch(Struct, frozen=True, tag="dispatch", omit_defaults=True):
    """A step that runs a compute shader over a grid of workgroups."""

    shader: Shader
    bindings: tuple[Binding, ...]
    groups: tuple[int, int, int]
    push: str | None = None  # a Buffer whose initial bytes are the push constants
    indirect: Indirect | None = None


class Attribute(Struct, frozen=True, omit_defaults=True):
    """A vertex attribute: the buffer and format that feed one input location of a vertex shader."""

    location: int
    buffer: str
    format: str
    stride: int
    offset: int = 0
    per_instance: bool = False


class Indices(Struct, frozen=True, omit_defaults=True):
    """An index buffer. With one, a Draw's `vertices` counts indices, and `first_vertex` is added to each."""

    buffer: str
    type: IndexType
    first: int = 0  # the number of the first index to read
    restart: bool = False  # the largest index starts a new strip or fan


class Equation(Struct, frozen=True, omit_defaults=True):
    """How colour or alpha is blended."""

    source: str = "ONE"  # a VkBlendFactor, such as "SRC_ALPHA"
    destination: str = "ZERO"
    operation: str = "ADD"


class Blend(Struct, frozen=True, omit_defaults=True):
    """How a fragment's output is combined with what its target holds."""

    color: Equation = Equation()
    alpha: Equation = Equation()

    @property
    def has_second_source(self) -> bool:
        return any("SRC1" in each.source + each.destination for each in (self.color, self.alpha))


class Target(Struct, frozen=True, omit_defaults=True):
    """A colour attachment: the image and mip level that one output location of a fragment shader writes."""

    location: int
    image: str
    mip: int = 0
    blend: Blend | None = None
    write_mask: str = "RGBA"  # the channels that are written


class Viewport(Struct, frozen=True):
    """The viewport, as VkViewport has it. A negative height flips the picture."""

    x: float
    y: float
    width: float
    height: float
    min_depth: float = 0.0
    max_depth: float = 1.0


class StencilFace(Struct, frozen=True, omit_defaults=True):
    """The stencil test for the front or the back of primitives."""

    compare: str = "ALWAYS"
    on_pass: str = "KEEP"  # a VkStencilOp
    on_fail: str = "KEEP"
    on_depth_fail: str = "KEEP"
    reference: int = 0
    compare_mask: int = 0xFF
    write_mask: int = 0xFF


class DepthBias(Struct, frozen=True):
    """What is added to the depth of a polygon's fragments."""

    constant: float
    slope: float
    clamp: float = 0.0


class Rasteriser(Struct, frozen=True, omit_defaults=True):
    """How primitives become fragments."""

    viewport: Viewport | None = None  # None covers the draw's `size`
    scissor: tuple[int, int, int, int] | None = None  # x, y, width and height; None covers the draw's `size`
    cull: Literal["NONE", "FRONT", "BACK", "FRONT_AND_BACK"] = "NONE"
    front_is_clockwise: bool = False
    depth_bias: DepthBias | None = None
    depth_clamp: bool = False
    depth_from_minus_one: bool = False  # clip space is OpenGL's; this needs VK_EXT_depth_clip_control
    last_vertex_provokes: bool = False  # flat varyings are the last vertex's; this needs VK_EXT_provoking_vertex
    line_width: float = 1.0


Topology = Literal["triangle_list", "triangle_strip", "triangle_fan", "line_list", "line_strip", "point_list"]
DepthTest = Literal["always", "less", "never", "equal", "less_or_equal", "greater", "not_equal", "greater_or_equal"]


class Draw(Struct, frozen=True, tag="draw", omit_defaults=True):
    """A step that draws over what the targets hold, as one vkCmdDraw or one of its indexed and indirect forms."""

    vertex: Shader
    fragment: Shader
    bindings: tuple[Binding, ...]
    targets: tuple[Target, ...]
    size: tuple[int, int]
    vertices: int
    topology: Topology = "triangle_list"
    attributes: tuple[Attribute, ...] = ()
    depth: str | None = None  # an Image
    push: str | None = None
    layer: int = 0  # the first of every attachment
    layers: int = 1  # that gl_Layer chooses among, or with `multiview` that each take a view
    multiview: bool = False
    depth_test: DepthTest = "always"
    stencil: bool = False  # a fragment that passes the depth test leaves its reference, 1 by default; any other inverts
    first_vertex: int = 0  # with indices it may be negative
    instances: int = 1
    first_instance: int = 0
    indices: Indices | None = None
    indirect: Indirect | None = None
    rasteriser: Rasteriser = Rasteriser()
    depth_write: bool = True  # where the test passes
    stencil_faces: tuple[StencilFace, StencilFace] | None = None  # front and back; with these, `stencil` is ignored
    blend_constants: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)


class Clear(Struct, frozen=True, tag="clear", omit_defaults=True):
    """A step that fills an image with one colour or depth."""

    image: str
    color: tuple[float, float, float, float]
    stencil: int = 0  # of an image that has one


class Copy(Struct, frozen=True, tag="copy"):
    """A step that copies the packed bytes of a buffer or image into another, as far as the shorter goes."""

    source: str
    target: str


class Write(Struct, frozen=True, tag="write"):
    """A step that overwrites part of a buffer with bytes from the host."""

    buffer: str
    offset: int
    data: bytes


class Read(Struct, frozen=True, tag="read"):
    """A step that reads back a resource's packed bytes, as they are at that point, into the Outputs."""

    resource: str
    label: str
    stencil: bool = False  # a byte for each texel of an image's stencil


class Timestamp(Struct, frozen=True, tag="timestamp"):
    """A step that notes when all earlier steps have ended.

    Its output is a little-endian double: the nanoseconds on the device's clock since the Job's first Timestamp.
    """

    label: str


Step = Dispatch | Draw | Clear | Copy | Write | Read | Timestamp


# Features of formats that many phones lack. A Job with no steps asks for one by naming it among its own.
# It may also ask for the SAMPLED_IMAGE or the DEPTH_STENCIL_ATTACHMENT of any format.
FORMAT_QUESTIONS = ("R32G32B32A32_SFLOAT SAMPLED_IMAGE_FILTER_LINEAR", "D32_SFLOAT DEPTH_STENCIL_ATTACHMENT")


class Job(Struct, frozen=True):
    """One self-contained run on a device: SPIR-V modules, resources, and the steps that use them."""

    modules: dict[str, bytes]  # valid little-endian SPIR-V
    resources: dict[str, Resource]
    steps: tuple[Step, ...]
    # Vulkan features that the modules' capabilities do not show, such as "scalarBlockLayout".
    features: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    version: int = JOB_VERSION
    is_captured: bool = False  # from a frame, so a device that lacks some state may run it in an equivalent form


class Outputs(Struct, frozen=True):
    """The bytes that a Job read back, and what the run cost."""

    data: dict[str, bytes]  # by the label of each Read and Timestamp
    driver_seconds: float = 0.0  # CPU time spent inside the driver, where it can be measured
    round_trips: int = 0  # how often the host waited for a remote device
