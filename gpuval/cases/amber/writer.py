"""Writes Jobs as one script that Amber runs with no other file. Raises UnsupportedError where Amber has no way.

Amber's text cannot hold every float, so all data is written as integers, and reaches an image through COPY.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from math import prod
from typing import NamedTuple

import numpy as np

from gpuval.base.errors import UnsupportedError
from gpuval.cases.amber.datatypes import Array, format_type
from gpuval.cases.amber.features import requirements
from gpuval.cases.amber.state_writer import require as _require
from gpuval.cases.amber.state_writer import require_written, write_state
from gpuval.runtime.job import (
    Binding,
    Buffer,
    Clear,
    Copy,
    Dispatch,
    Draw,
    Image,
    Job,
    Read,
    Sampler,
    Shader,
    Step,
    Write,
)
from gpuval.runtime.registry import format_of
from gpuval.spirv.tools.programs import disassemble

MAX_WRITTEN_BYTES = 8 << 20  # of resources
_VALUES_A_LINE = 16
_KINDS = {"storage_buffer": "storage", "uniform_buffer": "uniform"}


class ExpectedScalar(NamedTuple):
    """One scalar that a written script checks with EXPECT: where it is in a Read, and the bytes it must have."""

    label: str
    offset: int
    data: bytes
    comment: str


class _Shape(NamedTuple):
    """A resource as a written script declares it: an integer type for its bytes, and a format if it has texels."""

    integers: str
    dtype: str
    unit: int  # the bytes of an element
    extent: str
    format: str = ""


def write_script(heading: str, versions: Mapping[str, Job], checks: Sequence[ExpectedScalar]) -> str:
    """The Jobs differ only in their modules. Each runs in turn on resources of its own, and is held to the checks."""
    first = next(iter(versions.values()))
    if sum(len(getattr(resource, "data", b"")) for resource in first.resources.values()) > MAX_WRITTEN_BYTES:
        raise UnsupportedError(f"the inputs are over the limit of {MAX_WRITTEN_BYTES >> 20} MiB")
    require_written(first)
    writer = _Writer(checks)
    lines = ["#!amber", *(_comment(line) for line in heading.splitlines()), "", *requirements(versions.values())]
    for version, job in versions.items():
        lines += ["", _comment(f"The {version}"), *writer.version(version, job)]
    return "\n".join([*lines, ""])


def _comment(text: str) -> str:
    return "# " + " ".join(text.encode("ascii", "replace").decode().replace("\0", " ").split())


def _plain(text: str) -> str:
    """Amber ends a shader at these letters, even inside a name or a string."""
    return text.replace("END", "E_ND")


def _bindings(job: Job) -> list[Binding]:
    return [binding for step in job.steps if isinstance(step, Dispatch | Draw) for binding in step.bindings]


def _shape(job: Job, name: str) -> _Shape:
    resource = job.resources[name]
    assert not isinstance(resource, Sampler)
    if isinstance(resource, Image):
        _require(resource.view in ("1d", "2d", "3d"), "cube or array image")
        _require(resource.samples == 1 and "S8" not in resource.format, "way to fill samples or a stencil")
        _require(not format_of(resource.format).is_compressed, "compressed image")
        sides = zip(("WIDTH", "HEIGHT", "DEPTH")[: int(resource.view[0])], resource.size, strict=False)
        format, extent = resource.format, f"DIM_{resource.view.upper()} " + " ".join(f"{a} {b}" for a, b in sides)
    else:
        _require(not resource.addresses, "buffer addresses")
        formats = {d.format for b in _bindings(job) for d in b.descriptors if d.resource == name and d.format}
        if not formats:
            unit = 1 if len(resource.data) % 4 else 4
            return _Shape(f"uint{8 * unit}", f"<u{unit}", unit, f"SIZE {len(resource.data) // unit}")
        _require(len(formats) == 1, "buffer with two formats")
        format = formats.pop()
        extent = f"SIZE {len(resource.data) // format_type(format).size}"
    unit = format_type(format).size
    width = next(width for width in (4, 2, 1) if unit % width == 0)
    _require(unit // width <= 4, "exact way to write texels of over 16 bytes")
    integers = "".join(f"{channel}{8 * width}" for channel in "RGBA"[: unit // width]) + "_UINT"
    return _Shape(integers, f"<u{width}", unit, extent, format)


def _hex(data: bytes, dtype: str) -> list[str]:
    return [f"{value:#x}" if value else "0" for value in np.frombuffer(data, dtype).tolist()]


def _declare(name: str, shape: _Shape, data: bytes) -> Iterator[str]:
    image, values = "DIM" in shape.extent, np.frombuffer(data or bytes(4), shape.dtype)
    head = f"{'IMAGE' if image else 'BUFFER'} {name} DATA_TYPE {shape.integers}"
    if (values == values[0]).all():
        yield f"{head} {shape.extent} FILL {values[0]}"
        return
    words = _hex(data, shape.dtype)
    yield f"{head} {shape.extent} DATA" if image else f"{head} DATA"
    yield from (" ".join(words[at : at + _VALUES_A_LINE]) for at in range(0, len(words), _VALUES_A_LINE))
    yield "END"


def _first_level(image: Image) -> bytes:
    texel = format_type(image.format).size
    sizes = [texel * prod(max(1, side >> mip) for side in image.size) for mip in range(image.mips)]
    alike = image.data in (b"", b"".join(image.data[:size] for size in sizes))
    _require(alike, "way to give each mip level its own texels")
    _require(image.mips == 1 or (image.view == "2d" and min(image.size[:2]) >> image.mips - 1), "such mip levels")
    return image.data[: sizes[0]]


def _sampler(name: str, sampler: Sampler) -> str:
    words = [f"SAMPLER {name} MAG_FILTER {sampler.mag_filter} MIN_FILTER {sampler.min_filter}"]
    words += [f"ADDRESS_MODE_{axis} {wrap}" for axis, wrap in zip("UVW", sampler.wrap, strict=True)]
    words += [f"BORDER_COLOR {sampler.border.lower()} MIN_LOD {sampler.min_lod:f} MAX_LOD {sampler.max_lod:f}"]
    words += [f"COMPARE on COMPARE_OP {sampler.compare.lower()}"] if sampler.compare else []
    return " ".join(words if sampler.normalized else [*words, "UNNORMALIZED_COORDS"])


class _Writer:
    """A builder of AmberScript text from Jobs."""

    def __init__(self, checks: Sequence[ExpectedScalar]) -> None:
        self._checks = checks
        self._names: dict[object, str] = {}
        self._lines: list[str] = []

    def version(self, version: str, job: Job) -> list[str]:
        self._version, self._job, self._lines = version, job, []
        for step in job.steps:
            self._step(step)
        return self._lines

    def _name(self, key: object, wish: str) -> tuple[str, bool]:
        """A name that is Amber's to take, and whether it is new."""
        if new := key not in self._names:
            stem = re.sub(r"\W+", "_", f"{self._version}_{wish}", flags=re.ASCII).strip("_")[:60]
            names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            self._names[key] = next(name for name in names if name not in self._names.values())
        return self._names[key], new

    def _own(self, key: object, wish: str) -> tuple[str, bool]:
        return self._name((self._version, key), wish)

    def _resource(self, resource: str) -> str:
        name, new = self._own(resource, resource)
        made = self._job.resources[resource]
        if new and isinstance(made, Sampler):
            mipped = any(isinstance(each, Image) and each.mips > 1 for each in self._job.resources.values())
            _require(made.mip_filter == "nearest" or not mipped, "filtering between mip levels")
            self._lines.append(_sampler(name, made))
        elif new and not isinstance(made, Sampler):
            shape, data = _shape(self._job, resource), _first_level(made) if isinstance(made, Image) else made.data
            if not shape.format:
                self._lines += _declare(name, shape, data)
                return name
            bits = self._own((resource, "bits"), f"{resource}_bits")[0]
            self._lines += _declare(bits, shape, data)
            if isinstance(made, Image):
                self._lines.append(f"IMAGE {name} FORMAT {shape.format} MIP_LEVELS {made.mips} {shape.extent}")
            else:
                self._lines.append(f"BUFFER {name} DATA_TYPE {shape.format} {shape.extent} FILL 0")
            self._lines.append(f"COPY {bits} TO {name}")
        return name

    def _step(self, step: Step) -> None:
        match step:
            case Dispatch():
                line = f"RUN {self._pipeline(step)} {' '.join(map(str, step.groups))}"
            case Draw():
                _require(step.vertices and step.instances, "draw of nothing")
                shape = f"AS {step.topology.upper()}{' INDEXED' if step.indices else ''}"
                shape += f" START_IDX {step.first_vertex} COUNT {step.vertices}"
                if (step.first_instance, step.instances) != (0, 1):
                    shape += f" START_INSTANCE {step.first_instance} INSTANCE_COUNT {step.instances}"
                line = f"RUN {self._pipeline(step)} DRAW_ARRAY {shape}"
            case Clear():
                line = self._clear(step)
            case Copy():
                ends = [_shape(self._job, name) for name in (step.source, step.target)]
                _require(len({(end.unit, end.extent) for end in ends}) == 1, "copy between resources of two shapes")
                line = f"COPY {self._resource(step.source)} TO {self._resource(step.target)}"
            case Write():
                line = self._write(step)
            case Read():
                self._expect(step)
                return
        self._lines.append(line)

    def _write(self, step: Write) -> str:
        buffer = self._job.resources[step.buffer]
        _require(isinstance(buffer, Buffer) and len(buffer.data) == len(step.data), "write to a part of a buffer")
        name, new = self._own(step, "update")
        self._lines += _declare(name, _shape(self._job, step.buffer), step.data) if new else ()
        return f"COPY {name} TO {self._resource(step.buffer)}"

    def _clear(self, step: Clear) -> str:
        image, colour = self._job.resources[step.image], [round(255 * part) for part in step.color]
        assert isinstance(image, Image)
        plain = image.mips == 1 and image.format[0] != "D" and not (any(colour) and image.format.endswith("INT"))
        _require(plain and tuple(part / 255 for part in colour) == step.color, "such clear")
        name, new = self._own(("clear", step.image), "clear")
        if new:
            target = self._resource(step.image)
            self._lines += [f"SHADER vertex {name} PASSTHROUGH", f"PIPELINE graphics {name}", f"  ATTACH {name}"]
            self._lines += [f"  FRAMEBUFFER_SIZE {image.size[0]} {image.size[1]}"]
            self._lines += [f"  BIND BUFFER {target} AS color LOCATION 0", "END"]
        return f"CLEAR_COLOR {name} {' '.join(map(str, colour))}\nCLEAR {name}"

    def _expect(self, step: Read) -> None:
        for _, offset, data, comment in (check for check in self._checks if check.label == step.label):
            name, shape = self._resource(step.resource), _shape(self._job, step.resource)
            dtype, inside = shape.dtype, offset % shape.unit
            if shape.format or len(data) < shape.unit:
                name, dtype = self._window(step, inside, len(data)), f"<u{len(data)}"
            _require(np.float32(offset - inside).item() == offset - inside, "exact IDX this far into a buffer")
            values = " ".join(_hex(data, dtype))
            self._lines.append(f"EXPECT {name} IDX {offset - inside} EQ {values}  {_comment(comment)}")

    def _window(self, step: Read, offset: int, size: int) -> str:
        """An EXPECT starts at a whole element. To pass over its other scalars, a copy has them as padding."""
        name, new = self._own((step, offset, size), f"{step.resource}_byte{offset}")
        if new:
            stride = _shape(self._job, step.resource).unit
            self._lines += [f"STRUCT {name} STRIDE {stride}", f"  uint{8 * size} bits OFFSET {offset}", "END"]
            self._lines += [f"BUFFER {name} DATA_TYPE {name} SIZE 1 FILL 0"]
            self._lines += [f"COPY {self._resource(step.resource)} TO {name}"]
        return name

    def _pipeline(self, step: Dispatch | Draw) -> str:
        name, new = self._own(step, "pipeline")
        if new:
            content = [self._attach(step.shader, "compute")] if isinstance(step, Dispatch) else list(self._draw(step))
            content += [self._bind(binding) for binding in step.bindings]
            content += [f"BIND BUFFER {self._resource(step.push)} AS push_constant"] if step.push else []
            kind = "compute" if isinstance(step, Dispatch) else "graphics"
            self._lines += [f"PIPELINE {kind} {name}", *(f"  {line}" for line in content), "END"]
        return name

    def _attach(self, shader: Shader, stage: str) -> str:
        binary = self._job.modules[shader.module]
        name, new = self._name((binary, stage), stage)
        if new:
            head = f"SHADER {stage} {name} SPIRV-ASM TARGET_ENV spv1.{binary[5]}"
            self._lines += [head, _plain(disassemble(binary)).rstrip(), "END"]
        _require(re.fullmatch(r"[A-Za-z_][\w.]*", shader.entry, re.ASCII), "such name for an entry point")
        _require(all(len(value) == 4 for _, value in shader.spec), "specialisation constant other than of 32 bits")
        spec = (f" SPECIALIZE {id} AS uint32 {int.from_bytes(value, 'little')}" for id, value in shader.spec)
        return f"ATTACH {name} ENTRY_POINT {_plain(shader.entry)}{''.join(spec)}"

    def _draw(self, draw: Draw) -> Iterator[str]:
        _require(not draw.layer and draw.layers == 1, "layers or views")
        yield from (self._attach(draw.vertex, "vertex"), self._attach(draw.fragment, "fragment"))
        yield f"FRAMEBUFFER_SIZE {draw.size[0]} {draw.size[1]}"
        for image in filter(None, (*(target.image for target in draw.targets), draw.depth)):
            _require(getattr(self._job.resources[image], "size", ())[:2] == draw.size, "target larger than its draw")
        # Amber wants a target at each location from 0, and a vertex buffer even where no shader reads one.
        targets = {target.location: target for target in draw.targets}
        for location in range(max(targets, default=0) + 1):
            if target := targets.get(location):
                mips = getattr(self._job.resources[target.image], "mips", 1)
                _require(mips == 1, "way to keep the other mip levels of a target")
                name = self._resource(target.image)
            else:
                name = self._own((draw, location), "unused")[0]
                self._lines.append(f"BUFFER {name} FORMAT R8G8B8A8_UNORM")
            yield f"BIND BUFFER {name} AS color LOCATION {location}"
        if draw.depth:
            yield f"BIND BUFFER {self._resource(draw.depth)} AS depth_stencil"
        yield from write_state(draw)
        yield from self._vertices(draw)

    def _vertices(self, draw: Draw) -> Iterator[str]:
        count = draw.first_vertex + draw.vertices
        if draw.indices:
            indices = self._read_indices(draw)
            count = int(indices.max()) + 1
            name = self._own((draw, "indices"), "indices")[0]
            self._lines += _declare(name, _Shape("uint32", "<u4", 4, f"SIZE {len(indices)}"), indices.tobytes())
            yield f"INDEX_DATA {name}"
        for each in draw.attributes:
            _require(each.stride, "stride of 0")
            layout = f"FORMAT {each.format} OFFSET {each.offset} STRIDE {each.stride}"
            rate = " RATE instance" if each.per_instance else ""
            yield f"VERTEX_DATA {self._resource(each.buffer)} LOCATION {each.location}{rate} {layout}"
        if not draw.attributes:
            name = self._own((draw, "vertices"), "unused")[0]
            self._lines.append(f"BUFFER {name} DATA_TYPE float SIZE {count} FILL 0.0")
            yield f"VERTEX_DATA {name} LOCATION 0"
        elif not draw.indices:
            first = draw.attributes[0].buffer
            elements = len(getattr(self._job.resources[first], "data", b"")) // _shape(self._job, first).unit
            _require(count <= elements, "draw of more vertices than its first buffer has elements")

    def _read_indices(self, draw: Draw) -> Array:
        """Return only the indices that a draw reads. Amber's manual and its code disagree on their START_IDX."""
        assert draw.indices
        _require(not draw.first_vertex, "way to add to each index")
        size, data = int(draw.indices.type[4:]) // 8, getattr(self._job.resources[draw.indices.buffer], "data", b"")
        return np.frombuffer(data, f"<u{size}", draw.vertices, draw.indices.first * size).astype("<u4")

    def _bind(self, binding: Binding) -> str:
        _require(binding.kind != "input_attachment", "input attachment")
        descriptors, first = binding.descriptors, binding.descriptors[0]
        _require(len({(each.sampler, each.base_mip) for each in descriptors}) == 1, "array of mixed samplers or levels")
        names = "_ARRAY" * (len(descriptors) > 1) + "".join(f" {self._resource(d.resource)}" for d in descriptors)
        place = f"DESCRIPTOR_SET {binding.set} BINDING {binding.binding}"
        if binding.kind == "sampler":
            return f"BIND SAMPLER{names} {place}"
        words = [f"BIND BUFFER{names} AS {_KINDS.get(binding.kind, binding.kind)}"]
        words += [f"SAMPLER {self._resource(first.sampler)}", place] if first.sampler else [place]
        words += [f"BASE_MIP_LEVEL {first.base_mip}"] if first.base_mip else []
        if any(each.offset or each.size for each in descriptors):
            words += ["DESCRIPTOR_OFFSET", *(str(each.offset) for each in descriptors)]
            words += ["DESCRIPTOR_RANGE", *(str(each.size or -1) for each in descriptors)]
        return " ".join(words)
