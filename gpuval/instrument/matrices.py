"""The memory that a load or store of a cooperative matrix covers."""

from typing import NamedTuple

from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.memory import MemoryAccess

MISALIGNED = "a cooperative matrix's start or stride is not aligned"
_ROW_MAJOR, _COLUMN_MAJOR = 0, 1
_LARGEST_ALIGNMENT = 16  # bytes


class MatrixLines(NamedTuple):
    """A matrix in memory: a `number` of rows or columns, whose starts are the access's stride apart.

    The stride counts pointees, which need not have the type of the matrix's components.
    """

    number: int
    line_bytes: int
    pointee_bytes: int
    scope: int  # the Scope of the invocations that make the access together

    @property
    def alignment(self) -> int:
        """The bytes that the matrix's start and its stride must be multiples of."""
        return min(self.line_bytes, _LARGEST_ALIGNMENT)

    @property
    def line_pointees(self) -> int:
        """The pointees that one line reaches into."""
        return -(-self.line_bytes // self.pointee_bytes)


def find_matrix_lines(flow: Flow, access: MemoryAccess) -> MatrixLines | None:
    """Return the shape of a matrix access. Return None for a vendor's own layout, or where no stride is given."""
    ctx, integer = flow.ctx, flow.layout.integer
    matrix = ctx.type_of(access.value or access.instruction.id)
    component, scope, rows, columns = matrix.args[:4]
    pointee = ctx.types[ctx.type_of(access.target).element]
    pointee_bytes = ctx.types.scalar(pointee.id).width // 8 * (pointee.count or 1)
    layout = integer(access.layout)
    if not (access.stride and pointee_bytes) or layout not in (_ROW_MAJOR, _COLUMN_MAJOR):
        return None
    count, length = (rows, columns) if layout == _ROW_MAJOR else (columns, rows)
    return MatrixLines(integer(count), integer(length) * ctx.types[component].width // 8, pointee_bytes, integer(scope))
