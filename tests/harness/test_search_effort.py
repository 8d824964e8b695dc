"""How long the search goes on."""

from gpuval.harness.inputs.explore import Explorer
from gpuval.harness.inputs.search import Search
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import paired
from tests.check.pairs import binary, compute, sides


def count_runs(body, run, budget):
    [pair] = pairs_of(paired("shader", *map(binary, sides(compute(body))), ("original", "rewrite")))
    jobs_run = []

    def counting(jobs):
        jobs_run.append(len(jobs))
        return run(jobs)

    explorer = Explorer(pair.original, pair.rewrite, counting, Search(budget=budget))
    assert list(explorer.trials())
    assert explorer.open_goals == []
    return sum(jobs_run)


def test_a_shader_with_no_decision_takes_few_runs_whatever_the_budget(run):
    body = "dst[i] = <<x * 2.0|x + x>>;"
    assert count_runs(body, run, 2000) == count_runs(body, run, 50_000) < 100


def test_a_larger_budget_searches_more(run):
    body = "if (x > p.gain) x += 1.0; if (p.mode == 7u) x = -x; dst[i] = <<x * 2.0|x + x>>;"
    usual = count_runs(body, run, 2000)
    assert usual < 250
    assert count_runs(body, run, 50_000) > 3 * usual
