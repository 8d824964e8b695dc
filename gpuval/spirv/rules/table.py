"""Joins the rows of every subject into the one table of rules, and looks rules up in it."""

from collections.abc import Sequence

from gpuval.spirv.rules.drawing import DRAWING_RULES
from gpuval.spirv.rules.features import FEATURE_RULES
from gpuval.spirv.rules.invocations import INVOCATION_RULES
from gpuval.spirv.rules.memory import MEMORY_RULES
from gpuval.spirv.rules.operations import OPERATION_RULES
from gpuval.spirv.rules.precision import PRECISION_RULES
from gpuval.spirv.rules.rule import Rule
from gpuval.spirv.rules.sampling import SAMPLING_RULES

RULES = (
    *OPERATION_RULES,
    *MEMORY_RULES,
    *INVOCATION_RULES,
    *PRECISION_RULES,
    *SAMPLING_RULES,
    *DRAWING_RULES,
    *FEATURE_RULES,
)


def describe_rule(rule: Rule) -> str:
    """Return a rule as a few lines of text."""
    lines = [rule.says, f"  source  {rule.text.value}: {', '.join(rule.places)}", f"  status  {rule.status.value}"]
    if rule.code:
        lines.append(f"  code    {', '.join(rule.code)}")
    if rule.risk:
        lines.append(f"  risk    {rule.risk}")
    return "\n".join(lines)


def find_rules(phrases: Sequence[str]) -> list[Rule]:
    """Return the rules whose description holds all of these phrases, in capitals or not."""
    return [rule for rule in RULES if all(phrase.lower() in describe_rule(rule).lower() for phrase in phrases)]
