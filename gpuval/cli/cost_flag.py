"""The `--cost` option of check, diff and cure."""

from typing import Annotated

from typer import Option

CostFlag = Annotated[bool, Option("--cost", help="Also time both modules on the device.")]
