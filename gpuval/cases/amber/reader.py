"""Reads a script into one Job and the expectations on what it reads back."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.files import read_text
from gpuval.cases.amber import features, pipelines, resources, shaders
from gpuval.cases.amber.commands import COMMANDS, Action
from gpuval.cases.amber.expectations import Equal, Expectation, Near, Snapshot, Vacuous
from gpuval.cases.amber.script import MAX_SCRIPT_BYTES, Script
from gpuval.cases.amber.timeline import Timeline
from gpuval.cases.amber.words import Place, Words, blaming, misspelt, outside, quoted
from gpuval.runtime.job import Job
from gpuval.spirv.tools.glsl import GlslSource, prebuild

MAX_COMMANDS = 100_000  # with each REPEAT written out


class Program(Struct, frozen=True):
    """A script that is ready to run: one Job, and the expectations on what that reads back."""

    job: Job
    expectations: tuple[Expectation, ...]
    snapshots: tuple[Snapshot, ...]  # all that the Job reads back
    given: dict[str, bytes]  # by label: the buffers that are expected on, and that no step has touched
    rewritable: tuple[str, ...]  # the script's own modules that are attached
    notes: tuple[str, ...]


def _feature(script: Script, words: Words) -> None:
    group, _, name = features.checked(words.take("a feature")).rpartition(".")
    if group == "SubgroupSupportedOperations":
        script.features.append(f"VK_SUBGROUP_FEATURE_{name.replace('Relative', '_Relative').upper()}_BIT")
    # For a stage that uses subgroups, the device is asked anyway.
    elif group != "SubgroupSupportedStages" or name not in pipelines.STAGES:
        script.features.append(name)


def _instance_extension(script: Script, words: Words) -> None:
    """Accepts the one that is part of Vulkan 1.1, which gpuval always has. Amber takes any name."""
    words.keyword("VK_KHR_get_physical_device_properties2", unsupported=(words.peek(),))


def _set(script: Script, words: Words) -> None:
    words.keyword("ENGINE_DATA")
    words.after("fence_timeout_ms", words.integer)
    script.notes.append(f"line {words.place.line}: --timeout limits the run, and fence_timeout_ms does not")


_DECLARATIONS: dict[str, Callable[[Script, Words], None]] = {
    "SHADER": shaders.shader,
    "VIRTUAL_FILE": shaders.virtual_file,
    "STRUCT": resources.struct,
    "BUFFER": resources.store,
    "IMAGE": resources.store,
    "SAMPLER": resources.sampler,
    "PIPELINE": pipelines.pipeline,
    "DERIVE_PIPELINE": pipelines.derived,
    "DEVICE_FEATURE": _feature,
    "DEVICE_PROPERTY": _feature,
    "DEVICE_EXTENSION": lambda script, words: script.extensions.append(words.take("an extension")),
    "INSTANCE_EXTENSION": _instance_extension,
    "SET": _set,
}
_UNSUPPORTED_DECLARATIONS = ("ACCELERATION_STRUCTURE",)
_NOT_REPEATABLE = (*_DECLARATIONS, *_UNSUPPORTED_DECLARATIONS, "REPEAT")


def _command(script: Script, words: Words, command: str, repeated: bool) -> tuple[Place, Action]:
    if command in COMMANDS:
        return words.place, COMMANDS[command](script, words)
    if repeated and command in _NOT_REPEATABLE:
        raise InputError(f"{quoted(command)} cannot be inside a REPEAT")
    if command in _UNSUPPORTED_DECLARATIONS:
        raise outside("this command")
    if command in pipelines.PIPELINE_COMMANDS:
        raise InputError(f"{quoted(command)} belongs inside a PIPELINE")
    if command == "END":
        raise InputError("there is no block to end")
    others = ("END",) if repeated else _NOT_REPEATABLE
    raise misspelt(command, "command", (*COMMANDS, *others))


def _open(path: Path) -> Words:
    text = read_text(path, MAX_SCRIPT_BYTES)
    if not text.startswith("#!amber"):
        raise InputError(f"{path}: not AmberScript: the first line must be #!amber")
    return Words(text)


def _parse(path: Path) -> tuple[Script, list[tuple[Place, Action]]]:
    script, words = Script(path), _open(path)
    actions: list[tuple[Place, Action]] = []
    with blaming(path, lambda: words.place):
        for command in words.statements():
            if command in _DECLARATIONS:
                _DECLARATIONS[command](script, words)
                continue
            times = words.positive() if command == "REPEAT" else 1
            inner = words.statements(block=True) if command == "REPEAT" else [command]
            body = [_command(script, words, each, command == "REPEAT") for each in inner]
            if len(actions) + times * len(body) > MAX_COMMANDS:
                raise InputError(f"the script is over the limit of {MAX_COMMANDS:,} commands, repeats included")
            actions += body * times
        for pipeline in script.pipelines.values():
            pipelines.add_default_target(script, pipeline)
    return script, actions


def read_script(path: Path, env: str, for_passes: bool = False) -> Program:
    """With `for_passes`, modules tell their lines, and the Job ends by reading all that it may have written."""
    script, actions = _parse(path)
    timeline = Timeline(script)
    with blaming(path, lambda: timeline.place):
        for timeline.place, action in actions:
            action(timeline)
    expectations = timeline.expectations
    if script.pipelines and not timeline.steps:
        expectations = [Vacuous(e.line, e.buffer.name) if isinstance(e, Equal | Near) else e for e in expectations]
    if for_passes:
        timeline.read_all()
    attached = [(stage, each) for pipeline in script.pipelines.values() for stage, each in pipeline.shaders.items()]
    used = {each.shader: script.shaders[each.shader] for _, each in attached}
    prebuild(shaders.glsl_of(source, env) for source in used.values() if source.language == "GLSL")
    modules = {}
    for name, each in {each.module: each for _, each in attached}.items():
        source = script.shaders[each.shader]
        with blaming(path, lambda: source.place):  # noqa: B023
            modules[name] = shaders.build_module(source, each.optimisations, env, for_passes)
    return Program(
        Job(modules, timeline.resources, tuple(timeline.steps), tuple(script.features), tuple(script.extensions)),
        tuple(expectations),
        tuple(timeline.snapshots.values()),
        timeline.given,
        tuple(dict.fromkeys(each.module for _, each in attached if not shaders.is_passthrough(used[each.shader]))),
        tuple(script.notes),
    )


def glsl_in(path: Path, env: str) -> Iterator[GlslSource]:
    """For compiling many scripts' shaders at once. What is wrong with a script is reported when it is read."""
    with suppress(GpuvalError):
        script, words = Script(path), _open(path)
        for command in words.statements():
            if command in ("SHADER", "VIRTUAL_FILE"):
                _DECLARATIONS[command](script, words)
            while words.peek():
                words.take()
        yield from (shaders.glsl_of(source, env) for source in script.shaders.values() if source.language == "GLSL")
