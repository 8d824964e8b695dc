"""Tells which device made a capture, which should replay it, and which did.

A capture holds calls, and not their results. The outputs in a frame are therefore those of the replay's device.
"""

from gpuval.frames.capture.export import ExportHeader, MakingDevice
from gpuval.frames.format import CapturingDevice
from gpuval.runtime.devices import Device


def describe_device(device: Device) -> CapturingDevice:
    return CapturingDevice(device.model, f"{device.driver} {device.driver_version}", device.fraction_bits[2])


def describe_maker(maker: MakingDevice) -> CapturingDevice:
    """Name the driver as `gpuval devices` does."""
    driver = "lavapipe" if maker.driver == "llvmpipe" else maker.driver.removesuffix(" driver")
    return CapturingDevice(maker.name, f"{driver} {_name_version(maker)}".strip(), maker.subpixel_bits)


def _name_version(maker: MakingDevice) -> str:
    number = maker.driver_version
    return maker.driver_info.removeprefix("Mesa ") or f"{number >> 22}.{number >> 12 & 0x3FF}.{number & 0xFFF}"


def is_maker(device: Device, maker: MakingDevice) -> bool:
    """Tell whether a device is the model that made a capture, with the same version of its driver."""
    return device.model == maker.name and device.driver_version == _name_version(maker)


def choose_device(devices: list[Device], maker: MakingDevice) -> Device:
    """Return the device that is most like the one that made a capture."""
    driver = describe_maker(maker).driver.partition(" ")[0]
    return max(devices, key=lambda each: (is_maker(each, maker), each.model == maker.name, each.driver == driver))


def infer_replayer(header: ExportHeader) -> CapturingDevice:
    """Return what can be known of the device on which a user ran the script. RenderDoc tells no driver's version."""
    replay, maker = header.replay, header.made_on
    gpus = [gpu for gpu in replay.gpus if gpu.vendor == replay.vendor] or replay.gpus
    if replay.options.vendor != "Unknown":
        gpus = [gpu for gpu in gpus if gpu.device_id == replay.options.device_id] or gpus
    else:  # RenderDoc prefers the model that made the capture
        gpus = [gpu for gpu in gpus if gpu.name == maker.name] or gpus
    name = " or ".join(dict.fromkeys(gpu.name for gpu in gpus)) or f"an unknown device of {replay.vendor}"
    return CapturingDevice(name, subpixel_bits=maker.subpixel_bits if name == maker.name else 0)
