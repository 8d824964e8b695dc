"""What EXPECT asks of a buffer, and whether the bytes that were read back meet it. A NaN meets only EQ NaN and NE."""

import operator
from collections.abc import Callable, Iterable, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.cases.amber.datatypes import Array, DataType
from gpuval.cases.amber.words import Number
from gpuval.spirv.reflect.layout import Field, printable

Data = Mapping[str, bytes]
ORDERINGS = {"LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge}


class Slack(NamedTuple):
    """A TOLERANCE."""

    amount: float
    percent: bool = False

    def allows(self, value: Any, base: Any) -> Any:
        limit = self.amount / 100 * abs(base) if self.percent else self.amount
        gap = abs(value - base)
        return (value == base) | ((value != value) & (base != base)) | ((gap <= limit) & (gap < float("inf")))


# Amber's own
FLOAT_SLACK = Slack(1e-6, percent=True)
PIXEL_SLACK = Slack(0.002)


class Miss(NamedTuple):
    """How an expectation was missed."""

    element: str
    expected: str
    value_in: Callable[[Data], str]  # the element as any run left it
    wrong: int = 1
    compared: int = 1
    cells: tuple[tuple["Snapshot", int, Any], ...] = ()  # what is wrong: a buffer, a scalar, and which elements


class Snapshot(NamedTuple):
    """A buffer at one moment."""

    label: str
    name: str
    type: DataType
    size: tuple[int, int, int]

    def columns(self, data: Data) -> list[Array]:
        return self.type.columns(data[self.label], prod(self.size))

    def element(self, index: int, scalar: int) -> str:
        width, height, depth = self.size
        place = [index % width, index // width % height, index // width // height][: 2 + (depth > 1)]
        where = f"[{index}]" if height == depth == 1 else f"({', '.join(map(str, place))})"
        return self.name + where + self.type.scalars()[scalar].name

    def miss(
        self,
        index: int,
        scalar: int,
        expected: str,
        wrong: int,
        compared: int,
        cells: Iterable[tuple["Snapshot", int, Any]],
    ) -> Miss:
        def value_in(data: Data) -> str:
            return str(self.columns(data)[scalar][index])

        return Miss(self.element(index, scalar), expected, value_in, wrong, compared, tuple(cells))

    def fields(self) -> list[Field]:
        """Over all the elements. The channels of a BGRA texel are seen backwards, so that red comes first."""
        (width, height, depth), step, name = self.size, self.type.size, printable(self.name)
        shape, strides, grid = (width,), (step,), 0
        if height * depth > 1:
            grid = 2 + (depth > 1)
            shape, strides = (depth, height, width)[-grid:], (height * width * step, width * step, step)[-grid:]  # type: ignore[assignment]
        fields = list(self.type.fields)
        if self.type.channels.startswith("BGR"):
            size, alpha = fields[0].itemsize, self.type.channels.endswith("A")
            fields = [replace(fields[0], offset=2 * size, shape=(3,), strides=(-size,))]
            fields += [Field(".a", fields[0].dtype, 3 * size)] * alpha
        path = name if grid else f"{name}[]"
        return [
            replace(f, path=path + f.path, shape=shape + f.shape, strides=strides + f.strides, grid=grid)
            for f in fields
        ]


def _slack_for(slacks: tuple[Slack, ...], component: int) -> Slack:
    return slacks[component if component < len(slacks) else 0]


class ExpectValues(Struct, frozen=True):
    """EXPECT with a list of values."""

    line: int
    buffer: Snapshot
    first: int  # element
    comparator: str
    values: tuple[Number, ...]
    slacks: tuple[Slack, ...]

    def miss(self, data: Data) -> Miss | None:
        columns = self.buffer.columns(data)
        places = (divmod(at, len(columns)) for at in range(len(self.values)))
        wrong = [
            (self.first + element, scalar, wanted)
            for (element, scalar), wanted in zip(places, self.values, strict=True)
            if not self._holds(columns[scalar][self.first + element].item(), wanted, scalar)
        ]
        if not wrong:
            return None
        element, scalar, wanted = wrong[0]
        shown = np.float32(wanted) if columns[scalar].dtype in ("<f2", "<f4") else wanted
        expected = f"{'' if self.comparator == 'EQ' else f'{self.comparator} '}{shown!s}"
        cells = ((self.buffer, part, at) for at, part, _ in wrong)
        return self.buffer.miss(element, scalar, expected, len(wrong), len(self.values), cells)

    def _holds(self, value: Number, wanted: Number, scalar: int) -> bool:
        if self.comparator in ORDERINGS:
            return bool(ORDERINGS[self.comparator](value, wanted))
        default = FLOAT_SLACK if isinstance(value, float) else Slack(0)
        return bool(_slack_for(self.slacks or (default,), scalar).allows(value, wanted)) == (self.comparator == "EQ")


class ExpectPixels(Struct, frozen=True):
    """EXPECT with one colour for a rectangle."""

    line: int
    buffer: Snapshot
    corner: tuple[int, int]
    size: tuple[int, int]
    colour: tuple[int, ...]  # RGB or RGBA, from 0 to 255
    slacks: tuple[Slack, ...]

    def miss(self, data: Data) -> Miss | None:
        (x, y), (width, height), (row, rows, _) = self.corner, self.size, self.buffer.size
        wrong = {}
        for scalar, column in enumerate(self.buffer.columns(data)):
            channel = "RGBA".index((self.buffer.type.channels or "RGBA")[scalar])
            region = column.reshape(-1, rows, row)[0, y : y + height, x : x + width]
            # What the two extremes meet, all between them meets.
            if channel < len(self.colour) and not self._meets(np.array([region.min(), region.max()]), channel).all():
                wrong[scalar, channel] = ~self._meets(region, channel)
        if not wrong:
            return None
        (scalar, channel), mask = next(iter(wrong.items()))
        down, across = np.argwhere(mask)[0].tolist()
        pixels = int(np.logical_or.reduce(list(wrong.values())).sum())
        expected = f"{self.colour[channel]}/255"
        cells = (
            (self.buffer, part, (np.argwhere(at) + np.array([y, x])) @ (row, 1)) for (part, _), at in wrong.items()
        )
        return self.buffer.miss((y + down) * row + x + across, scalar, expected, pixels, width * height, cells)

    def _meets(self, values: Array, channel: int) -> Array:
        numeric = self.buffer.type.format.rpartition("_")[2]
        with np.errstate(all="ignore"):
            scaled = values / (np.iinfo(values.dtype).max if numeric in ("UNORM", "SNORM", "SRGB") else np.float64(1))
            if numeric == "SRGB" and channel < 3:
                scaled = np.where(scaled <= 0.04045, scaled / 12.92, ((scaled + 0.055) / 1.055) ** 2.4)
            wanted = float(np.float32(self.colour[channel]) / np.float32(255))
            return np.asarray(_slack_for(self.slacks or (PIXEL_SLACK,), channel).allows(wanted, scaled))


class Equal(Struct, frozen=True):
    """EXPECT with EQ_BUFFER."""

    line: int
    buffer: Snapshot
    other: Snapshot

    def miss(self, data: Data) -> Miss | None:
        size = prod(self.buffer.size) * self.buffer.type.size
        ours, theirs = (np.frombuffer(data[each.label], np.uint8, size) for each in (self.buffer, self.other))
        if np.array_equal(ours, theirs):
            return None
        pairs = list(zip(self.buffer.columns(data), self.other.columns(data), strict=True))
        wrong = np.stack([a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}") for a, b in pairs], axis=1)
        if not wrong.any():
            at, label = int(np.argmax(ours != theirs)), self.buffer.label
            return Miss(f"the padding at byte {at} of {self.buffer.name}", str(theirs[at]), lambda d: str(d[label][at]))
        index, scalar = divmod(int(np.argmax(wrong)), len(pairs))
        cells = ((each, part, wrong[:, part]) for each in (self.buffer, self.other) for part in range(len(pairs)))
        return self.buffer.miss(index, scalar, str(pairs[scalar][1][index]), int(wrong.sum()), wrong.size, cells)


def _root_mean_square(ours: list[Array], theirs: list[Array]) -> float:
    with np.errstate(all="ignore"):
        gaps = (np.where(a == b, 0, a.astype(np.float64) - b) for a, b in zip(ours, theirs, strict=True))
        return float(np.sqrt(np.mean([np.mean(gap * gap) for gap in gaps])))


def _earth_movers(ours: list[Array], theirs: list[Array]) -> float:
    """The largest of the channels' distances between histograms."""
    shifts = (np.bincount(a, minlength=256) - np.bincount(b, minlength=256) for a, b in zip(ours, theirs, strict=True))
    return max(float(np.abs(shift.cumsum()).mean()) for shift in shifts) / len(ours[0])


DISTANCES = {"RMSE_BUFFER": _root_mean_square, "EQ_HISTOGRAM_EMD_BUFFER": _earth_movers}


class Near(Struct, frozen=True):
    """EXPECT with a limit on the distance between two buffers."""

    line: int
    buffer: Snapshot
    other: Snapshot
    measure: str
    limit: float

    def miss(self, data: Data) -> Miss | None:
        def distance(data: Data) -> float:
            return DISTANCES[self.measure](self.buffer.columns(data), self.other.columns(data))

        if distance(data) <= self.limit:
            return None
        element = f"{self.measure} of {self.buffer.name} and {self.other.name}"
        scalars = range(len(self.buffer.type.scalars()))
        cells = tuple((each, part, slice(None)) for each in (self.buffer, self.other) for part in scalars)
        return Miss(element, f"LE {self.limit:.7g}", lambda data: f"{distance(data):.7g}", cells=cells)


class Vacuous(Struct, frozen=True):
    """An expectation that would hold, if at all, only because nothing ran."""

    line: int
    name: str

    def miss(self, data: Data) -> Miss:
        return Miss(self.name, "written by a command", lambda data: "never written")


Expectation = ExpectValues | ExpectPixels | Equal | Near | Vacuous
