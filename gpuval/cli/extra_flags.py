"""Defines the options that ask some commands for more than a verdict."""

from typing import Annotated

from typer import Option

CostFlag = Annotated[bool, Option("--cost", help="Also time both modules on the device.")]
ReduceFlag = Annotated[bool, Option("--reduce", help="Cut the shader of each finding down, for its bundle.")]
