"""Changes the state of a Job's draws and samplers for the runs of a rounding copy, where no shader can imitate it.

The rounding copy is a shader that is run many times to see which values each output can take. None of this applies
between two modules on one device, whose fixed function treats both alike.
"""

from math import sqrt

from msgspec.structs import replace

from gpuval.instrument.rounding.modes import Moves
from gpuval.runtime.job import DepthTest, Draw, Job, Sampler

# No moved depth is ever equal to a stored one. So these tests become one-sided: for a run with a positive gain, which
# mostly lowers depths, and for one with a negative gain.
_ONE_SIDED: dict[DepthTest, tuple[DepthTest, DepthTest]] = {
    "equal": ("less_or_equal", "greater_or_equal"),
    "not_equal": ("greater", "less"),
}
_SLOPE_RATIO = sqrt(2)  # a polygon's slope is the length of its gradient, or the larger of the two components


def without_anisotropy(job: Job) -> Job:
    """Return the Job with isotropic samplers. The copy takes samples from all over a pixel's footprint by itself."""
    samplers = {name: each for name, each in job.resources.items() if isinstance(each, Sampler) and each.anisotropy}
    isotropic = {name: replace(sampler, anisotropy=0.0) for name, sampler in samplers.items()}
    return replace(job, resources=job.resources | isotropic) if isotropic else job


def vary_draws(job: Job, moves: Moves) -> Job:
    """Return the Job with the depth tests and biases for one run. There are only three ways, as each is a compile."""
    if abs(moves.gain) < 1:
        return job
    steps = (_vary_draw(step, moves.gain > 0) if isinstance(step, Draw) and step.depth else step for step in job.steps)
    return replace(job, steps=tuple(steps))


def _vary_draw(draw: Draw, is_positive: bool) -> Draw:
    if draw.depth_test in _ONE_SIDED:
        writes = draw.depth_write and draw.depth_test != "equal"  # to write an equal depth changes nothing
        draw = replace(draw, depth_test=_ONE_SIDED[draw.depth_test][not is_positive], depth_write=writes)
    if (bias := draw.rasteriser.depth_bias) and bias.slope:
        is_steeper = is_positive == (bias.slope < 0)  # so that it moves depths the way that the run does
        slope = bias.slope * _SLOPE_RATIO if is_steeper else bias.slope / _SLOPE_RATIO
        draw = replace(draw, rasteriser=replace(draw.rasteriser, depth_bias=replace(bias, slope=slope)))
    return draw
