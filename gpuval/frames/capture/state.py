"""Goes through all the pipeline state of a step, and names what a Job would not carry.

Each member of RenderDoc's state is either *handled*, which means carried or of no effect, or must have a neutral
value. A member that is new to gpuval must have the value that it has when nothing has set it.
"""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Any

from gpuval.frames.capture.export import Export, ExportedStep

# By the path of a member: its neutral values, and what to call any other.
_NEUTRAL: dict[str, tuple[tuple[Any, ...], str]] = {
    "geometryShader.resourceId": ((0,), "a geometry shader"),
    "tessControlShader.resourceId": ((0,), "tessellation"),
    "tessEvalShader.resourceId": ((0,), "tessellation"),
    "taskShader.resourceId": ((0,), "a mesh shader"),
    "meshShader.resourceId": ((0,), "a mesh shader"),
    "conditionalRendering.bufferId": ((0,), "conditional rendering"),
    "transformFeedback.buffers.active": ((False,), "transform feedback"),
    "viewportScissor.discardRectangles.width": ((), "discard rectangles"),
    "rasterizer.rasterizerDiscardEnable": ((False,), "rasterizer discard"),
    "rasterizer.fillMode": (("Solid",), "polygons that are drawn as lines or points"),
    "rasterizer.conservativeRasterization": (("Disabled",), "conservative rasterisation"),
    "rasterizer.pipelineShadingRate": ((0, 1), "a fragment shading rate"),
    "rasterizer.shadingRateCombiners": ((0, "Keep"), "a fragment shading rate"),
    "multisample.sampleLocations.customLocations.x": ((), "custom sample locations"),
    "colorBlend.alphaToCoverageEnable": ((False,), "alpha to coverage"),
    "colorBlend.alphaToOneEnable": ((False,), "alpha to one"),
    "colorBlend.blends.logicOperationEnabled": ((False,), "a logic operation"),
    "depthStencil.depthBoundsEnable": ((False,), "a depth bounds test"),
    "currentPass.renderpass.fragmentDensityAttachment": ((-1,), "a fragment density map"),
    "currentPass.renderpass.shadingRateAttachment": ((-1,), "a fragment shading rate"),
    "currentPass.renderpass.tileOnlyMSAASampleCount": ((0, 1), "multisampled rendering to a single sample"),
}
_HANDLED = """
    pushconsts  compute.pipeline*  compute.flags  graphics.pipeline*  graphics.flags
    *Shader.resourceId  *Shader.entryPoint  *Shader.stage  *Shader.pushConstantRange*  *Shader.shaderObject
    *Shader.requiredSubgroupSize  tessellation.*  transformFeedback.*  conditionalRendering.*
    inputAssembly.indexBuffer.*  inputAssembly.primitiveRestartEnable  inputAssembly.topology
    vertexInput.attributes.*  vertexInput.bindings.*  vertexInput.vertexBuffers.*
    viewportScissor.viewportScissors.*  viewportScissor.discardRectangles*  viewportScissor.depthNegativeOneToOne
    rasterizer.cullMode  rasterizer.frontCCW  rasterizer.depthBias*  rasterizer.slopeScaledDepthBias
    rasterizer.depthClampEnable  rasterizer.depthClipEnable  rasterizer.line*  rasterizer.provokingVertexFirst
    rasterizer.extraPrimitiveOverestimationSize
    multisample.rasterSamples  multisample.sampleMask  multisample.sampleShadingEnable  multisample.minSampleShading
    multisample.sampleLocations.*  colorBlend.blendFactor  colorBlend.blends.*
    depthStencil.depthTestEnable  depthStencil.depthWriteEnable  depthStencil.depthFunction  depthStencil.*DepthBounds
    depthStencil.stencilTestEnable  depthStencil.frontFace.*  depthStencil.backFace.*
    currentPass.framebuffer.*  currentPass.renderArea.*  currentPass.*FeedbackAllowed
    *.renderpass.resourceId  *.renderpass.dynamic  *.renderpass.suspended  *.renderpass.subpass
    *.renderpass.feedbackLoop  *.renderpass.multiviews  *.renderpass.colorAttachments  *.renderpass.inputAttachments
    *.renderpass.resolveAttachments  *.renderpass.depthstencilAttachment  *.renderpass.depthstencilResolveAttachment
    *.renderpass.fragmentDensityOffsets.*  *.renderpass.shadingRateTexelSize
""".split()  # noqa: SIM905
_OF_DISPATCHES = ("compute", "computeShader", "conditionalRendering")


def list_dropped_state(export: Export, step: ExportedStep) -> Iterator[str]:
    """Yield the words for each piece of state that has an effect, and that a Job has no place for."""
    if "DispatchRay" in step.flags:
        yield "ray tracing"
        return
    if "Dispatch" in step.flags:
        state = {name: step.state[name] for name in _OF_DISPATCHES}
    else:
        state = {name: value for name, value in step.state.items() if not name.startswith("compute")}
    defaults = _list_defaults(export)
    for path, value in _list_members(state):
        if path in _NEUTRAL:
            neutral, words = _NEUTRAL[path]
            if value not in neutral:
                yield words
        elif not _is_handled(path) and (value != defaults[path] if path in defaults else value):
            yield f"state that is new to gpuval ({path})"


@lru_cache(maxsize=1)
def _list_defaults(export: Export) -> dict[str, Any]:
    return dict(_list_members(export.header.defaults))


def _list_members(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each scalar. All the elements of a list have the list's path."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _list_members(member, f"{path}.{name}" if path else name)
    elif isinstance(value, list):
        for element in value:
            yield from _list_members(element, path)
    else:
        yield path, value


@cache
def _is_handled(path: str) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in _HANDLED)
