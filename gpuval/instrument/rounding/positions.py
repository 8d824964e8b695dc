"""The instrument that moves a vertex's position and point size, by as much as two rasterisers may differ.

The rounding copy is a shader that is run many times to see which values each output can take. Moving its vertices tips
the coverage of pixels at edges, and the depth tests that are nearly ties. An `ImageFact` is a parameter that describes
the draw, and each is zero in a draw with no target, where the position is read back. A `Setting` describes the run.
"""

from collections.abc import Iterator

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.rounding.images import ImageFact
from gpuval.instrument.rounding.modes import Setting
from gpuval.instrument.rounding.mover import Mover
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Glsl
from gpuval.spirv.reflect.vertex_io import vertex_outputs

_LARGEST_ON_GRID = 2.0**23  # a larger float has no fraction to snap
_POINT_SIZE_ERROR = 0.5  # pointSizeGranularity is at most 1, and the nearest size is taken
_LEAST_LARGEST_POINT = 63.0  # the top of pointSizeRange may be one such step below 64


def find_built_in_outputs(copy: InstrumentedCopy, built_in: int) -> Iterator[Value]:
    """Emit a pointer to this built-in output of a vertex shader, if it has one."""
    for output in vertex_outputs(copy.flow.layout, copy.flow.interface.entry):
        if output.builtin == built_in:
            pointer = copy.emit.value(output.variable)
            yield pointer if output.member is None else copy.emit.access(pointer, output.member)


class PositionSnapping(Instrument):
    """The instrument that moves what a vertex shader hands to the rasteriser."""

    def __init__(self, copy: InstrumentedCopy, mover: Mover) -> None:
        super().__init__(copy)
        self._mover = mover

    def end_invocation(self) -> None:
        for built_in, move in (BuiltIn.Position, self._move_position), (BuiltIn.PointSize, self._move_point_size):
            for pointer in find_built_in_outputs(self.copy, built_in):
                self.emit.store(pointer, move(self.emit.load(pointer)))

    def _move_position(self, position: Value) -> Value:
        x, y, z, w = self.emit.components(position)
        moved_x = self._snap(x, w, ImageFact.CLIP_STEP_X, ImageFact.GRID_PHASE_X, Setting.SHIFT_X)
        moved_y = self._snap(y, w, ImageFact.CLIP_STEP_Y, ImageFact.GRID_PHASE_Y, Setting.SHIFT_Y)
        moved_z = self._clip_point(abs(x).at_least(abs(y)) > w, self._move_depth(z, w), w)
        return self.emit.join([moved_x, moved_y, moved_z, w])

    def _choose_fraction(self, value: Value, shift: Setting) -> Value:
        """Emit a number from -1 to 1: the run's shift, which is the same for all vertices, or else a random one."""
        given = self._mover.load_setting(shift)
        return self.emit.select(given.differs(0.0), given, self._mover.draw_fraction(value))

    def _snap(self, coordinate: Value, w: Value, step_fact: ImageFact, phase_fact: ImageFact, shift: Setting) -> Value:
        """Move one clip coordinate by up to a step of the subpixel grid, or in some runs right onto that grid.

        Random moves seldom find the pixel that a sliver covers on a device with a coarse grid. Snapping as it does can.
        """
        emit, mover = self.emit, self._mover
        step = mover.load_image_fact(step_fact) * w
        at_random = self._choose_fraction(coordinate, shift) * mover.load_image_fact(ImageFact.STEPS_ASTRAY) * abs(step)
        on_grid = coordinate / step + mover.load_image_fact(phase_fact)
        snapped = emit.glsl(Glsl.Floor, on_grid + mover.load_setting(Setting.SNAP_OFFSET))
        is_snapped = mover.is_on(Setting.SNAPS) & (abs(on_grid) < _LARGEST_ON_GRID)
        move = emit.select(is_snapped, (snapped - on_grid) * step, at_random)
        return emit.select(abs(move) > 0.0, coordinate + move, coordinate)

    def _move_depth(self, z: Value, w: Value) -> Value:
        """Move a depth by the error of its interpolation, its format and its bias, but not out of the clip volume."""
        emit, mover = self.emit, self._mover
        bound = abs(z) * mover.load_image_fact(ImageFact.DEPTH_RELATIVE_ERROR)
        bound += abs(w) * mover.load_image_fact(ImageFact.DEPTH_ABSOLUTE_ERROR)
        move = self._choose_fraction(z, Setting.SHIFT_Z) * bound
        near = w * mover.load_image_fact(ImageFact.NEAR_PLANE)
        moved = (z + move).at_least(near.at_most(z)).at_most(w.at_least(z))
        return emit.select(abs(move) > 0.0, moved, z)

    def _clip_point(self, is_outside: Value, z: Value, w: Value) -> Value:
        """In some runs, put a point whose centre is beside the viewport beyond the far plane, as it may be dropped."""
        mover = self._mover
        is_dropped = is_outside & (mover.load_image_fact(ImageFact.DRAWS_POINTS) > 0.0) & mover.toss_coin()
        return self.emit.select(is_dropped, w * 2.0, z)

    def _move_point_size(self, size: Value) -> Value:
        """Round a point's size to a whole number in some runs, and in some hold it to the least range of sizes."""
        emit, mover = self.emit, self._mover
        nearest = emit.glsl(Glsl.Floor, size + _POINT_SIZE_ERROR).at_least(1.0)
        moved = size + (nearest - size) * mover.draw_fraction().at_least(0.0)
        moved = emit.select(mover.toss_coin(), moved.at_most(_LEAST_LARGEST_POINT), moved)
        return emit.select(mover.load_image_fact(ImageFact.DRAWS_POINTS) > 0.0, moved, size)
