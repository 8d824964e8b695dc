"""The table of Vulkan's rules cites its sources properly, and names only code that exists."""

import pkgutil
import re
import subprocess
import sys
from collections import Counter

from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.rules.rule import RuleStatus, Text
from gpuval.spirv.rules.table import RULES, describe_rule, find_rules
from tests.support import ROOT

VUID = re.compile(r"VUID-(RuntimeSpirv|vkCmdDraw)-\w+-\d{5}")
ANCHOR = re.compile(r"[a-z]+(-[a-z0-9]+)+")


def places_in(*texts):
    return [place for rule in RULES if rule.text in texts for place in rule.places]


def exists(dotted_name):
    try:
        pkgutil.resolve_name(dotted_name)
    except (ImportError, AttributeError):
        return False
    return True


def test_all_code_that_is_named_exists():
    assert [name for rule in RULES for name in rule.code if not (name.startswith("gpuval.") and exists(name))] == []


def test_a_rule_names_its_code_or_else_its_risk():
    assert [rule.says for rule in RULES if rule.status != RuleStatus.NOT_CHECKED and not rule.code] == []
    assert [rule.says for rule in RULES if rule.status == RuleStatus.NOT_CHECKED and not rule.risk] == []


def test_each_rule_is_there_once_and_has_a_source():
    assert len({rule.says for rule in RULES}) == len(RULES)
    assert [rule.says for rule in RULES if not rule.places] == []


def test_vuids_and_anchors_are_well_formed_and_no_vuid_is_repeated():
    places = places_in(*set(Text) - {Text.SPIRV, Text.GLSL})
    assert [place for place in places if not (VUID.fullmatch(place) or ANCHOR.fullmatch(place))] == []
    numbers = Counter(place[-5:] for place in places if VUID.fullmatch(place))
    assert numbers
    assert [number for number, count in numbers.items() if count > 1] == []


def test_the_instructions_that_are_cited_exist():
    opcodes = [place.removeprefix("Op") for place in places_in(Text.SPIRV) if place.startswith("Op")]
    assert [name for name in opcodes if not hasattr(Op, name)] == []
    assert [name for name in places_in(Text.GLSL) if not hasattr(Glsl, name)] == []


def test_a_rule_is_found_by_all_of_some_phrases():
    (rule,) = find_rules(["06343", "SUBGROUP"])
    assert "VUID-RuntimeSpirv-None-06343" in rule.places
    assert find_rules(["06343", "smoothstep"]) == []
    assert find_rules([]) == list(RULES)


def test_the_table_is_searched_from_the_command_line():
    command = [sys.executable, "-m", "gpuval.spirv.rules"]
    found = subprocess.run([*command, "06343"], capture_output=True, text=True, check=True)
    assert found.stdout.strip() == describe_rule(*find_rules(["06343"]))
    missing = subprocess.run([*command, "no such rule"], capture_output=True, text=True, check=False)
    assert (missing.returncode, missing.stdout) == (1, "")


def test_only_a_finding_pays_for_importing_the_table(lavapipe, tmp_path):
    line = [sys.executable, "-X", "importtime", "-m", "gpuval", "check", ROOT / "shaders/exact-zero.comp", "--no-cache"]
    done = subprocess.run([*line, "-d", lavapipe.name], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "gpuval.engine.device_check" in done.stderr
    assert "gpuval.spirv.rules" not in done.stderr
