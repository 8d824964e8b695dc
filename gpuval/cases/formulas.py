"""Arithmetic on a shader's inputs, as a case writes it. A formula is data: it is walked here, and never executed."""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from gpuval.base.errors import InputError

MAX_FORMULA_LENGTH = 200
_MAX_MAGNITUDE = 2**128
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
# With the fewest and the most arguments.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int, float]] = {
    "ceil": (math.ceil, 1, 1),
    "floor": (math.floor, 1, 1),
    "abs": (abs, 1, 1),
    "min": (min, 2, math.inf),
    "max": (max, 2, math.inf),
}
_ALLOWED = f"numbers, names of inputs, + - * / // %, and {', '.join(_FUNCTIONS)}"


@dataclass(frozen=True)
class Formula:
    """Such as `ceil(n / 256)`. It is worked out in exact fractions."""

    text: str
    where: str  # the key in the case, for messages

    def __post_init__(self) -> None:
        list(self.names())

    def _tree(self) -> ast.expr:
        if len(self.text) > MAX_FORMULA_LENGTH:
            raise InputError(f"{self.where}: a formula may have {MAX_FORMULA_LENGTH} characters")
        try:
            return ast.parse(self.text.strip(), mode="eval").body
        except (SyntaxError, ValueError):
            raise self._refusal() from None

    def _refusal(self) -> InputError:
        return InputError(f"{self.where}: {self.text!r} is no .npy or .png file, and no formula of {_ALLOWED}")

    def names(self) -> Iterator[str]:
        pending = [self._tree()]
        while pending:
            if name := _name(node := pending.pop()):
                yield name
            else:
                pending += reversed(self._step(node)[1])

    def _step(self, node: ast.expr) -> tuple[Callable[..., Any], list[ast.expr]]:
        """What to apply, and to what."""
        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool) and number < math.inf:
                return lambda: Fraction(str(number)), []
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)], [left, right]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)], [operand]
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                function, fewest, most = _FUNCTIONS[name]
                if fewest <= len(arguments) <= most:
                    return function, arguments
        raise self._refusal()

    def value(self, known: Mapping[str, float]) -> int | float:
        def of(node: ast.expr) -> Fraction:
            if name := _name(node):
                return Fraction(known[name])
            function, arguments = self._step(node)
            if abs(result := Fraction(function(*map(of, arguments)))) > _MAX_MAGNITUDE:
                raise OverflowError
            return result

        try:
            result = of(self._tree())
        except (ArithmeticError, ValueError):
            raise InputError(f"{self.where}: {self.text!r} has no finite value{self._at(known)}") from None
        return int(result) if result.denominator == 1 else float(result)

    def count(self, known: Mapping[str, float]) -> int:
        if not isinstance(number := self.value(known), int) or number < 1:
            raise InputError(
                f"{self.where}: {self.text!r} is {number:g}{self._at(known)}, and must be a whole number from 1"
            )
        return number

    def _at(self, known: Mapping[str, float]) -> str:
        values = ", ".join(f"{name} = {known[name]:g}" for name in dict.fromkeys(self.names()))
        return f" where {values}" if values else ""


def _name(node: ast.expr) -> str:
    """A dotted name, or "" for anything else."""
    if isinstance(node, ast.Attribute):
        return (start := _name(node.value)) and f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
