"""Writes seeded random kernels that are full of conditions which ranges can, or can only nearly, decide."""

from random import Random

from tests.check.pairs import compute

# An upper-case letter stands for an expression: I an int, U a uint, F a float, B a bool and V a vec3.
_LEAVES = {
    "I": "a b s.n p.level int(i)-32 0 1 2 3 7 (-1) (-4) 2147483647 SPECIAL",
    "U": "u p.mode i floatBitsToUint(x) 0u 1u 3u 8u 4294967295u",
    "F": "f g x s.v.x v.y p.gain 0.0 1.0 0.5 (-2.0) 0.1",
    "B": "c p.on true false",
    "V": "v s.v p.dir vec3(0.0)",
}
_BRANCHES = {
    "I": "I+I I-I I*I I&I I|I I^I ~I I>>(I&7) I<<(I&3) I/3 abs(I)%5 min(I,I) max(I,I) clamp(I,-2,5) abs(I) sign(I)"
    " int(U) B?I:I table[I&3] halve(I)",
    "U": "U+U U-U U*U U&U U%4u U/8u U>>29 min(U,U) max(U,U) uint(I) uint(B)",
    "F": "F+F F-F F*F F/4.0 abs(F) min(F,F) max(F,F) clamp(F,0.0,1.0) floor(F) fract(F) step(F,F) mix(F,F,F) sin(F)"
    " sign(F) float(I) float(B) dot(V,V) V[I&1] B?F:F",
    "B": "I<I I<=I I==I I!=I U>U U>=U U==U F<F F>=F F==F F!=F isnan(F) !B B&&B B||B I<3 I>7 F>1.0 F<0.0",
    "V": "V+V V*F V.zxy vec3(F,F,0.0) max(V,F) cross(V,V) mat3(V,V,V)*V",
}
_ASSIGNMENTS = "a=I b=I u=U f=F g=F c=B v=V v.y=F v[I&1]=F s.n=I s.v=V table[I&3]=I table[1]=I a++ b-=2 swap(a,b)"
_DECLARATIONS = """
layout(constant_id = 0) const int SPECIAL = 5;
struct Pair { int n; vec3 v; };
int table[4] = int[](1, 2, 3, 4);
int halve(int n) { if (n < 0) return 0; return n / 2; }
void swap(inout int first, inout int second) { int old = first; first = second; second = old; }
"""


class _Writer:
    def __init__(self, seed):
        self._dice, self._loops = Random(seed), 0

    def fill_in(self, template, depth):
        parts = []
        for at, letter in enumerate(template):
            is_slot = letter in _LEAVES and not template[at + 1 : at + 2].isalpha()
            parts.append(self.write_expression(letter, depth) if is_slot else letter)
        return "".join(parts)

    def write_expression(self, kind, depth):
        if depth == 0 or (kind != "B" and self._dice.random() < 0.35):
            return f"({self._dice.choice(_LEAVES[kind].split())})"
        return f"({self.fill_in(self._dice.choice(_BRANCHES[kind].split()), depth - 1)})"

    def write_statements(self, count, depth, jumps=("return",)):
        return "\n".join(self.write_statement(depth, jumps) for _ in range(count))

    def write_statement(self, depth, jumps):
        kind = self._dice.choice(["assign"] * 4 + ["if", "if", "loop", "switch", "jump"] if depth else ["assign"])
        if kind == "assign":
            return self.fill_in(self._dice.choice(_ASSIGNMENTS.split()), 2) + ";"
        if kind == "jump":
            return f"if ({self.fill_in('B && B', 2)}) {self._dice.choice(jumps)};"
        if kind == "loop":
            self._loops += 1
            k = f"k{self._loops}"
            body = self.write_statements(3, depth - 1, ("break", "continue"))
            return f"for (int {k} = 0; {k} < {self.fill_in('(I & 3)', 1)}; {k}++) {{ b = {k};\n{body}\n}}"
        first, second = (self.write_statements(2, depth - 1, jumps) for _ in range(2))
        if kind == "if":
            return f"if ({self.write_expression('B', 3)}) {{\n{first}\n}} else {{\n{second}\n}}"
        selector = self.fill_in("I & 3", 1)
        return f"switch ({selector}) {{ case 0: {first} case 2: a = 1; break; case 4: a = 2; default: {second} }}"


def random_kernel(seed):
    """Return a kernel whose inputs are those of `compute`."""
    start = "int a = 0, b = p.level; uint u = 2u; float f = 0.0, g = x; bool c = false; vec3 v = vec3(1.0, 0.0, x);"
    statements = _Writer(seed).write_statements(12, depth=2)
    return compute(f"{start} Pair s = Pair(1, v);\n{statements}\ndst[i] = float(a) + f + s.v.x;", _DECLARATIONS)
