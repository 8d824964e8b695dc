"""Prints the rules that hold every phrase on the command line, or with none the whole table."""

import sys

from gpuval.spirv.rules.table import describe_rule, find_rules

if __name__ == "__main__":
    rules = find_rules(sys.argv[1:])
    if not rules:
        sys.exit("no rule in the table holds all of those words")
    print("\n\n".join(map(describe_rule, rules)))
