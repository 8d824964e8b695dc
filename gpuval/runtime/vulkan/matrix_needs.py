"""Checks a shader's cooperative matrices against the shapes and types that a device lists.

Those are the rules VUID-RuntimeSpirv 10163, for each matrix, and 10060, for each multiplication.
"""

from collections.abc import Iterator
from typing import NamedTuple

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.entry_code import EntryCode
from gpuval.runtime.job import Shader
from gpuval.runtime.vulkan.binding import constant
from gpuval.runtime.vulkan.code_needs import Need
from gpuval.runtime.vulkan.physical import Physical, property_struct

_LEFT, _RIGHT, _ACCUMULATOR = 0, 1, 2  # the uses of a matrix
# By VkComponentTypeKHR. Whether integers are signed is said by each multiplication, and not by their type.
_NUMBERS = dict(enumerate(("Float16", "Float32", "Float64", *("Int8", "Int16", "Int32", "Int64") * 2)))
_SIGNED_NUMBERS = range(3, 7)
_SATURATING, _PRODUCT_FLAGS = 0x10, 0x1F  # of a multiplication. The lower four say which of its matrices are signed.


class _Matrix(NamedTuple):
    """A type of cooperative matrix."""

    number: str
    scope: int
    use: int
    rows: int
    columns: int

    def describe(self) -> str:
        return f"{self.rows} by {self.columns} {self.number}"

    def is_tiled_by(self, tile: "_Matrix") -> bool:
        is_alike = (self.number, self.scope, self.use) == (tile.number, tile.scope, tile.use)
        return is_alike and self.rows % tile.rows == 0 and self.columns % tile.columns == 0


class _Multiplication(NamedTuple):
    """One kind of multiplication, `result = a * b + c`."""

    matrices: tuple[_Matrix, ...]  # a, b, c and the result
    flags: int

    def is_tiled_by(self, tile: "_Multiplication") -> bool:
        return self.flags == tile.flags and all(map(_Matrix.is_tiled_by, self.matrices, tile.matrices))


def list_matrix_needs(code: EntryCode, shader: Shader, stage: str, physical: Physical) -> Iterator[Need]:
    """Refuse a matrix or a product that the device lacks. For a multiple of one that it has, yield that feature."""
    matrices = _find_declared(code, shader)
    if not (matrices and physical.lists_matrices):
        return
    if "SPV_NV_cooperative_matrix2" in code.declared.extensions:  # that has lists of its own
        return
    properties = property_struct(physical.api, physical.handle, "VkPhysicalDeviceCooperativeMatrixPropertiesKHR")
    is_whole_module = len(code.declared.all("OpEntryPoint")) == 1  # else the matrices may be another stage's
    if is_whole_module and not properties.cooperativeMatrixSupportedStages & constant(f"SHADER_STAGE_{stage}_BIT"):
        raise UnsupportedError(f"the device lacks cooperative matrices in {stage.lower()} shaders")
    offered_products = set(_list_offered(physical))
    offered = {matrix for product in offered_products for matrix in product.matrices}
    for matrix in matrices.values():
        if matrix in offered:
            continue
        what = f"a cooperative matrix of {matrix.describe()}"
        if not any(map(matrix.is_tiled_by, offered)):
            raise UnsupportedError(f"the device lacks {what}, in the scope and the use that the shader gives it")
        yield Need(what, "cooperativeMatrixFlexibleDimensions")
    for product in _list_products(code, matrices):
        if product in offered_products:
            continue
        a, b, c, result = (matrix.describe() for matrix in product.matrices)
        what = f"a product of cooperative matrices, {a} times {b} plus {c} giving {result}"
        if not any(map(product.is_tiled_by, offered_products)):
            raise UnsupportedError(f"the device lacks {what}, with the signs and saturation that the shader gives it")
        yield Need(what, "cooperativeMatrixFlexibleDimensions")


def _find_declared(code: EntryCode, shader: Shader) -> dict[int, _Matrix]:
    """Return the module's matrices by id, but for those whose size is an expression or whose numbers are exotic."""
    types = code.declared.all("OpTypeCooperativeMatrixKHR")
    values = code.declared.constants(shader) if types else {}
    found = {}
    for id, component, scope, rows, columns, use, *_ in types:
        number = code.describe_number(code.get_type(component))
        if number and values.keys() >= {scope, rows, columns, use}:
            found[id] = _Matrix(number, values[scope], values[use], values[rows], values[columns])
    return found


def _list_products(code: EntryCode, matrices: dict[int, _Matrix]) -> Iterator[_Multiplication]:
    """Yield each multiplication of which all four matrices are known."""
    for opcode, operands in code.operations:
        if opcode != "OpCooperativeMatrixMulAddKHR":
            continue
        _type, result, a, b, c, *optional_flags = operands
        type_ids = [id for value in (a, b, c, result) for id in code.get_definition(value).operands[:1]]
        known = tuple(matrices[id] for id in type_ids if id in matrices)
        if len(known) == 4:
            yield _Multiplication(known, optional_flags[0] & _PRODUCT_FLAGS if optional_flags else 0)


def _list_offered(physical: Physical) -> Iterator[_Multiplication]:
    function = "GetPhysicalDeviceCooperativeMatrixPropertiesKHR"
    for product in physical.api.enumerate(function, "VkCooperativeMatrixPropertiesKHR", physical.handle):
        parts = (
            (product.AType, _LEFT, product.MSize, product.KSize),
            (product.BType, _RIGHT, product.KSize, product.NSize),
            (product.CType, _ACCUMULATOR, product.MSize, product.NSize),
            (product.ResultType, _ACCUMULATOR, product.MSize, product.NSize),
        )
        matrices = tuple(_Matrix(_NUMBERS.get(component, ""), product.scope, *shape) for component, *shape in parts)
        signs = sum(1 << index for index, (component, *_) in enumerate(parts) if component in _SIGNED_NUMBERS)
        yield _Multiplication(matrices, signs | (_SATURATING if product.saturatingAccumulation else 0))
