"""Reads from a pipeline's create info what RenderDoc's state leaves out, in some versions or in all."""

from functools import lru_cache
from typing import NamedTuple

from gpuval.frames.capture.export import Export, Record, find_all, list_extensions

# The extensions of a pipeline's create info that are read here, that show in RenderDoc's state, or that have no effect.
_KNOWN_OF_PIPELINES = """
    PIPELINE_RENDERING  PIPELINE_LIBRARY  GRAPHICS_PIPELINE_LIBRARY  PIPELINE_CREATION_FEEDBACK  PIPELINE_CREATE_FLAGS_2
    PIPELINE_ROBUSTNESS  SHADER_MODULE  DEBUG_UTILS_OBJECT_NAME_INFO_EXT  PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE
    PIPELINE_VERTEX_INPUT_DIVISOR_STATE  PIPELINE_TESSELLATION_DOMAIN_ORIGIN_STATE  PIPELINE_VIEWPORT_DEPTH_CLIP_CONTROL
    PIPELINE_RASTERIZATION_LINE_STATE  PIPELINE_RASTERIZATION_DEPTH_CLIP_STATE  PIPELINE_RASTERIZATION_STATE_STREAM
    PIPELINE_RASTERIZATION_PROVOKING_VERTEX_STATE  PIPELINE_RASTERIZATION_CONSERVATIVE_STATE  PIPELINE_COLOR_WRITE
    PIPELINE_SAMPLE_LOCATIONS_STATE  PIPELINE_DISCARD_RECTANGLE_STATE  PIPELINE_FRAGMENT_SHADING_RATE_STATE
""".split()  # noqa: SIM905
_KEPT_PIPELINES = 4096


class PipelineFacts(NamedTuple):
    """What a pipeline was made with. The defaults are for shader objects, which have no pipeline."""

    unknown_extensions: tuple[str, ...] = ()
    spec_ids: frozenset[int] | None = None  # of the constants that it sets
    sets_subgroup_size: bool = False
    sets_line_mode: bool = False
    last_vertex_provokes: bool = False


@lru_cache(maxsize=_KEPT_PIPELINES)
def read_pipeline(export: Export, number: int) -> PipelineFacts:
    if not (infos := _list_create_infos(export, number)):
        return PipelineFacts()
    stages = find_all(infos, "stage") + [stage for stages in find_all(infos, "pStages") for stage in stages]
    has_subgroup_flag = any("SUBGROUP" in stage["flags"] for stage in stages if isinstance(stage, dict))
    return PipelineFacts(
        tuple(extension for extension in list_extensions(infos) if extension not in _KNOWN_OF_PIPELINES),
        spec_ids=frozenset(find_all(infos, "constantID")),
        sets_subgroup_size=has_subgroup_flag or any(find_all(infos, "requiredSubgroupSize")),
        sets_line_mode=any("DEFAULT" not in mode for mode in find_all(infos, "lineRasterizationMode")),
        last_vertex_provokes=any("LAST" in mode for mode in find_all(infos, "provokingVertexMode")),
    )


def _list_create_infos(export: Export, pipeline: int) -> list[Record]:
    """Return those of a pipeline and of the libraries that it was linked from."""
    pending, infos = [pipeline], {}
    while pending:
        if (number := pending.pop()) not in infos:
            graphics = export.get_creation(number, "vkCreateGraphicsPipelines")
            infos[number] = graphics or export.get_creation(number, "vkCreateComputePipelines")
            pending += [library for libraries in find_all(graphics, "pLibraries") for library in libraries]
    return [info for info in infos.values() if info]
