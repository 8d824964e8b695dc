"""Finds the instruction at which two devices, or two modules, first part, by logging one invocation on both.

    first = ComparedSide(flow, launch, pool.tracing_driver(trusted))  # keep it, as it holds the compiled copies
    second = ComparedSide(flow, launch, pool.tracing_driver(other))  # or the rewrite's, on the same device
    report = first_departure(first, second, inputs, OutputElement(label, field, index), matches, spread[label, field])

The element is one that is beyond the bound, and `index` is its tuple in the field's shape. `matches` is None for one
module. For two it is `{a.origin: b.origin for a, b in Alignment(old_context, new_context).pairs.items()}`, which is
only a guess where a module was mostly rewritten. The last argument may be None, and then any difference counts.

`report.departure` is None if no logged value differs, or no invocation writes the element (`report.lane` is None).
Otherwise its `first` and `second` are Executions, with `name`, `location` (file and line, or ""), `origin`, `visit`,
`operands` and `result`. Its `leeway` is BEYOND unless no logged value was, `operands_equal` says that they agree to the
bit and not just within their bounds, and `from_others` that the cause may lie in another invocation.
`report.vanished` says that the full log made the difference go away; the departure then comes from logs with fewer
probes, and `report.hiding` has the origins that had to go without one. `report.cut_short` says that the log filled up.

It raises UnsupportedError if a copy cannot be made or run, and TraceFailedError if a driver dies on one.

The modules: `search` leads, and `sides` runs the copies. `writers` finds the invocation, `slots` and `log` record its
values, and `history` reads them. `matching` and `pairing` line up the two sides. For modules that are unlike,
`counterparts` pairs instructions by their values, and `grafts` tests a pair; `findings/culprits.py` leads that search.
`other_variables` finds a load that reads the wrong variable.
"""
