"""Splits a Job into its shape, which is checked and sent once, and the bytes of its resources."""

import msgspec
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.runtime.checks import check_shape
from gpuval.runtime.draw_checks import check_contents
from gpuval.runtime.job import Job, Resource, Sampler
from gpuval.runtime.wire import JobShape


def payload(job: Job) -> dict[str, bytes]:
    """Return the bytes of each resource that has any. A bytearray is copied, as its owner may change it later."""
    resources = job.resources.items()
    return {name: bytes(each.data) for name, each in resources if not isinstance(each, Sampler) and each.data}


def shape_key(job: Job) -> object:
    """Equal for Jobs of one shape. A bytes object remembers its hash, so the modules cost nothing after once."""
    return tuple(job.modules.items()), _encode(_strip(job, {}))


def shape_of(job: Job) -> bytes:
    """The encoded JobShape of a Job that passes its checks."""
    encoded = _encode(_strip(job, job.modules))
    try:
        check_shape(msgspec.msgpack.decode(encoded, type=JobShape))
    except msgspec.ValidationError as error:
        raise InputError(f"bad Job: {error}") from None
    check_contents(job)
    return encoded


def _strip(job: Job, modules: dict[str, bytes]) -> JobShape:
    resources: dict[str, Resource] = {}
    sizes = {}
    for name, resource in job.resources.items():
        if not isinstance(resource, Sampler) and resource.data:
            sizes[name] = len(resource.data)
            resource = replace(resource, data=b"")
        resources[name] = resource
    return JobShape(replace(job, modules=modules, resources=resources), sizes)


def _encode(shape: JobShape) -> bytes:
    try:
        return msgspec.msgpack.encode(shape)
    except (TypeError, OverflowError) as error:
        raise InputError(f"bad Job: {error}") from None
