"""The ways in which a generated dispatch or draw may depart from the usual one."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from gpuval.spirv.reflect.places import Place

_Few = Annotated[int, Meta(ge=0, le=8)]
_Index = Annotated[int, Meta(ge=0, le=1 << 20)]


class PipelineState(StrEnum):
    """A feature of a draw that only a Variation gives a shader. Each value is how a message names it."""

    SLOPES = "sloping triangles"
    SAMPLING = "mip levels and samplers that differ"
    SAMPLES = "a multisampled target"
    VIEWS = "several views"
    LAYERS = "several layers"
    DEPTH_TEST = "a depth test"
    STENCIL = "a stencil test"
    OFFSETS = "a first vertex or instance other than 0"


class Variation(Struct, frozen=True, omit_defaults=True):
    """The geometry, sampling and state of a draw that is more than the plain one. Goldens store it."""

    zoom: _Few = 0  # from 1 on, triangles take the place of pixels, on a framebuffer so many times as wide and high
    slopes: _Few = 0  # from 1 on, picks how steeply inputs change across the triangles, which are in perspective
    sampling: _Few = 0  # from 1 on, picks a state for each sampler and a size for each image, which has mip levels
    multisampled: bool = False
    views: _Few = 0
    layers: _Few = 0
    depth_test: bool = False
    stencil: bool = False
    first_vertex: _Index = 0
    first_instance: _Index = 0

    @property
    def states(self) -> frozenset[PipelineState]:
        """The features that this variation turns on."""
        settings = {
            PipelineState.SLOPES: self.slopes,
            PipelineState.SAMPLING: self.sampling,
            PipelineState.SAMPLES: self.multisampled,
            PipelineState.VIEWS: self.views,
            PipelineState.LAYERS: self.layers,
            PipelineState.DEPTH_TEST: self.depth_test,
            PipelineState.STENCIL: self.stencil,
            PipelineState.OFFSETS: self.first_vertex or self.first_instance,
        }
        return frozenset(state for state, setting in settings.items() if setting)

    @property
    def layer_count(self) -> int:
        """The layers of each render target. Every view is one."""
        return self.views or self.layers or 1


PLAIN = Variation()


class DispatchOptions(Struct, frozen=True):
    """The settings by which a generated dispatch or draw departs from the usual one, to suit a shader or device."""

    stretch: int = 1  # multiplies the length of runtime arrays
    linear: bool = True  # whether samplers filter
    nearest_if_unfit: bool = True  # where a device cannot filter the user's own texture, and no filter was asked for
    groups: tuple[int, int, int] | None = None  # workgroups, or vertices and instances, where not the usual number
    small: bool = False  # fewer pixels, for a shader that loops long
    wide: bool = False  # more invocations, for code that only far ones reach
    lone: bool = False  # one workgroup, one pixel or one vertex
    serial: bool = False  # one invocation at a time
    spread: bool = False  # those that take turns are most of a workgroup and a few of another, and not just the first
    uneven: int = 0  # from 1 on, picks a way to give each array and image another size
    reach: tuple[tuple[Place, int], ...] = ()  # the bytes that the shader needs of each buffer, where that is known
    nearest_compares: bool = False  # even where the user asked to filter, as in a golden that was recorded so
    variation: Variation = PLAIN


USUAL_OPTIONS = DispatchOptions()
