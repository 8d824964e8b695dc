"""Makes the trial of a case that expects values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from gpuval.compare.arrays import Array
from gpuval.engine.differences import Output
from gpuval.engine.oracles.stored import Expected, StoredValues
from gpuval.engine.sources.base import CheckedShader, GivenTrial, InputSource
from gpuval.goldens.scenarios import find_named_outputs, find_vertex_under_test, make_scenarios
from gpuval.goldens.staging import Staged
from gpuval.harness.inputs.values import PLAIN_STYLE, InputGenerator
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.module_names import SHADER
from gpuval.harness.options import DispatchOptions
from gpuval.harness.resources.blocks import views
from gpuval.harness.resources.extents import extended


@dataclass(frozen=True, eq=False)
class CaseInput(InputSource):
    """A case's values, with plain ones for the inputs that it leaves open, and the outputs that it expects."""

    expect: Mapping[str, Array]  # by member; the shader's array may be longer
    point: int = 0  # of the case's sweep

    def make_trials(self, subject: CheckedShader) -> Iterator[GivenTrial]:
        settings, staged = subject.pool.settings, self._stage(subject)
        outputs = list(find_named_outputs(staged).values())
        outputs += (Output(view.block.name, view.field) for view in views(staged.builder.outputs))
        expected = []
        for output in outputs:
            values, shape = self.expect.get(output.field.name), output.field.shape
            if values is not None:
                tolerance = settings.tolerance_of(staged.pair.modules.tolerances.get(output.field.name))
                beyond_the_end = ~extended(np.ones_like(values, bool), shape)
                expected.append(Expected(replace(output, tolerance=tolerance), extended(values, shape), beyond_the_end))
        traced, vertex = staged.pair.modules.changed, find_vertex_under_test(subject)
        (scenario,) = make_scenarios([staged], settings.tolerance, traced, given=True, vertex=vertex)
        yield GivenTrial(scenario, [StoredValues("the expectation", expected)])

    def _stage(self, subject: CheckedShader) -> Staged:
        search = subject.pool.settings.search
        entry_point, *_ = subject.pairs[SHADER]  # a case has only one
        pair = entry_point.under(subject.modules[SHADER].all_pins[self.point])
        # What the user expects was worked out for the usual filter and depth format, so no device may swap those.
        pins = replace(pair.modules.pins, fit=subject.pool.fit._replace(short_depth=False))
        builder = JobBuilder(
            pair.original.flow, pins, DispatchOptions(nearest_if_unfit=False), pair.rewrite.flow.may_write
        )
        return Staged(pair, builder, InputGenerator(builder, search.seed, search.finite, epsilon=0).make(PLAIN_STYLE))
