"""Holds the limits of a device that decide what a shader may do at run time, and what it then computes.

Other limits, such as the size of a workgroup, show in the Job itself, and `vulkan/needs.py` checks those in the worker.
These concern values that are known only while a shader runs, so the host needs them to screen and to bound a run.
"""

from msgspec import Struct


class ShaderLimits(Struct, frozen=True):
    """A device's limits on the operands of a running shader. The defaults are the least that Vulkan allows a device."""

    max_sampler_lod_bias: float = 2.0  # a larger bias is clamped to this
    # Each of these is the least and the greatest offset, both included. Any other offset is undefined.
    texel_offsets: tuple[int, int] = (-8, 7)
    gather_offsets: tuple[int, int] = (-8, 7)
    interpolation_offsets: tuple[float, float] = (-0.5, 0.4375)
    interpolation_offset_bits: int = 4  # an interpolation offset may be rounded to this many bits of fraction
    # The kinds of descriptor, as a Job names them, whose arrays may take an index that differs between invocations.
    non_uniform_indexing: tuple[str, ...] = ()
    subgroup_size: int = 0  # the device's usual one, or 0 if it is not known


# Android's 2022 baseline profile promises nothing beyond Vulkan's least.
ANDROID_BASELINE = ShaderLimits()

# For each kind of descriptor, the word in its features' names, as in shaderSampledImageArrayNonUniformIndexing.
INDEXING_FEATURE_WORDS = {
    "uniform_buffer": "UniformBuffer",
    "storage_buffer": "StorageBuffer",
    "sampler": "SampledImage",
    "sampled_image": "SampledImage",
    "combined_image_sampler": "SampledImage",
    "storage_image": "StorageImage",
    "input_attachment": "InputAttachment",
    "uniform_texel_buffer": "UniformTexelBuffer",
    "storage_texel_buffer": "StorageTexelBuffer",
}
