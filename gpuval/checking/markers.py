"""Tells what ran in a Job that is not the harness's, from a copy that adds up all invocations' probes in one record."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from msgspec.structs import replace

from gpuval.checking.evidence import Tally
from gpuval.harness.inputs.explore import EntryVersion
from gpuval.harness.job_builder import CONTROL
from gpuval.instrument.emit import Emitter, WordBuffer
from gpuval.instrument.flow import ENDS_INVOCATION
from gpuval.instrument.probes import BAND, Probes
from gpuval.instrument.wrapper import entry_alone
from gpuval.runtime.job import Binding, Buffer, Descriptor, Dispatch, Draw, Job, Read, Step
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir import Block
from gpuval.spirv.ir.binary import write_module


@dataclass
class Seen:
    """In one module, by origin."""

    ran: set[int | None] = field(default_factory=set)
    compares: dict[int | None, Tally] = field(default_factory=dict)

    @property
    def inside_epsilon(self) -> bool:
        return any(tally.seen & BAND for tally in self.compares.values())


class _Marked:
    """One entry point, with a mark at its start and at each of its anchors."""

    def __init__(self, side: EntryVersion, binding: int) -> None:
        flow, entry = side.flow, side.flow.interface.entry
        module = entry_alone(flow)
        self.emit = emit = Emitter(Context(module))
        self.probes = Probes(emit, flow, side.watched, steering=False)
        self.bit_at: dict[int | None, int] = {}
        self._anchors = {at for site in side.anchors for at in site} | {flow.functions[0].blocks[0].label.origin}
        self._flush = emit.ctx.fresh_id()
        record = WordBuffer(emit, binding)
        copies = {function.id: function for function in module.functions}
        for function in flow.functions:
            for block, twin in zip(function.blocks, copies[function.id].blocks, strict=True):
                self._block(block, twin, function.id == entry.function)
        self._emit_flush(record)
        module.entry_points[0].args += emit.globals if module.version >= (1, 4) else []
        self.binary = write_module(module, big_endian=False)

    def _block(self, block: Block, twin: Block, in_entry: bool) -> None:
        emit = self.emit
        start = max((at + 1 for at, i in enumerate(block.body) if i.opcode in (Op.Phi, Op.Variable)), default=0)
        emit.code = twin.body[:start]
        self._mark([i.origin for i in (block.label, *block.body[:start])])
        for original, copy in zip(block.body[start:], twin.body[start:], strict=True):
            # Nothing may come between a merge and its branch.
            together = (original, block.terminator) if original is block.merge else (original,)
            self._mark([i.origin for i in together])
            if original.opcode in ENDS_INVOCATION or (in_entry and original.opcode == Op.Return):
                emit(Op.FunctionCall, emit.void, self._flush)
            emit.code.append(copy)
            if original.origin in self.probes.watched:
                self.probes.compare(original, copy.args)
        twin.body = emit.code

    def _mark(self, origins: list[int | None]) -> None:
        if wanted := [at for at in origins if at in self._anchors and at not in self.bit_at]:
            self.bit_at |= dict.fromkeys(wanted, self.probes.mark())

    def _emit_flush(self, record: WordBuffer) -> None:
        emit, counts = self.emit, self.probes.count_words
        emit.begin_function(self._flush)
        for at, word in enumerate(self.probes.words):
            emit.atomic(Op.AtomicIAdd if at in counts else Op.AtomicOr, record.at(at), emit(Op.Load, emit.uint, word))
        emit.end_function()

    def add_to(self, seen: Seen, record: bytes) -> None:
        words = np.frombuffer(record, "<u4")
        bits = np.unpackbits(words[self.probes.bit_words].view(np.uint8), bitorder="little")
        seen.ran |= {at for at, bit in self.bit_at.items() if bits[bit]}
        for compare, watch in self.probes.watches.items():
            seen.compares.setdefault(compare.origin, Tally()).add(watch, words[None])


class Markers:
    def __init__(self, job: Job, sides: Mapping[str, list[EntryVersion]]) -> None:
        """`sides` holds the entry points to instrument, by module."""
        shaded = [step for step in job.steps if isinstance(step, Dispatch | Draw)]
        taken = {binding.binding for step in shaded for binding in step.bindings if binding.set == 0}
        flows = [side.flow for entries in sides.values() for side in entries]
        taken |= {resource.binding for flow in flows for resource in flow.interface.resources}
        self._binding = next(number for number in count() if number not in taken)
        self._sides = sides
        self._marked: dict[str, tuple[str, _Marked]] = {}  # by the name of the copy and of its record
        marked = {step: self._marked_step(step) for step in dict.fromkeys(shaded)}
        steps = [marked.get(step, step) for step in job.steps if not isinstance(step, Read)]  # type: ignore[arg-type]
        records = {name: Buffer(bytes(4 * len(copy.probes.words))) for name, (_, copy) in self._marked.items()}
        self.job = replace(
            job,
            modules=job.modules | {name: copy.binary for name, (_, copy) in self._marked.items()},
            resources=job.resources | records,
            steps=(*steps, *(Read(name, name) for name in records)),
        )

    def _marked_step(self, step: Dispatch | Draw) -> Step:
        slot, stage = ("shader", "compute") if isinstance(step, Dispatch) else ("fragment", "fragment")
        shader = getattr(step, slot)
        for side in self._sides.get(shader.module, ()):
            if (side.flow.interface.entry.name, side.flow.interface.entry.stage) == (shader.entry, stage):
                name = f"{CONTROL} of {stage} {shader.entry} in {shader.module}"
                if name not in self._marked:
                    self._marked[name] = shader.module, _Marked(side, self._binding)
                record = Binding(0, self._binding, "storage_buffer", (Descriptor(name),))
                return replace(step, bindings=(*step.bindings, record), **{slot: replace(shader, module=name)})
        return step

    def read(self, data: Mapping[str, bytes]) -> dict[str, Seen]:
        seen = {module: Seen() for module in self._sides}
        for name, (module, copy) in self._marked.items():
            copy.add_to(seen[module], data[name])
        return seen
