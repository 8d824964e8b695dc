"""Checks a shader's cooperative matrices against the shapes and types that a device lists (VUID-RuntimeSpirv 10163)."""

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


class _Matrix(NamedTuple):
    """A type of cooperative matrix."""

    number: str
    scope: int
    use: int
    rows: int
    columns: int

    def is_tiled_by(self, tile: "_Matrix") -> bool:
        is_alike = (self.number, self.scope, self.use) == (tile.number, tile.scope, tile.use)
        return is_alike and self.rows % tile.rows == 0 and self.columns % tile.columns == 0


def list_matrix_needs(code: EntryCode, shader: Shader, stage: str, physical: Physical) -> Iterator[Need]:
    """Refuse a matrix that the device does not have. For a multiple of one that it has, yield the feature for that."""
    matrices = list(_list_declared(code, shader))
    if not matrices or "SPV_NV_cooperative_matrix2" in code.declared.extensions:  # that has lists of its own
        return
    properties = property_struct(physical.api, physical.handle, "VkPhysicalDeviceCooperativeMatrixPropertiesKHR")
    is_whole_module = len(code.declared.all("OpEntryPoint")) == 1  # else the matrices may be another stage's
    if is_whole_module and not properties.cooperativeMatrixSupportedStages & constant(f"SHADER_STAGE_{stage}_BIT"):
        raise UnsupportedError(f"the device lacks cooperative matrices in {stage.lower()} shaders")
    offered = set(_list_offered(physical))
    for matrix in matrices:
        if matrix in offered:
            continue
        what = f"a cooperative matrix of {matrix.rows} by {matrix.columns} {matrix.number}"
        if not any(map(matrix.is_tiled_by, offered)):
            raise UnsupportedError(f"the device lacks {what}, in the scope and the use that the shader gives it")
        yield Need(what, "cooperativeMatrixFlexibleDimensions")


def _list_declared(code: EntryCode, shader: Shader) -> Iterator[_Matrix]:
    """Yield the module's matrices, but for those whose size is an expression or whose numbers are exotic."""
    types = code.declared.all("OpTypeCooperativeMatrixKHR")
    values = code.declared.constants(shader) if types else {}
    for _id, component, scope, rows, columns, use, *_ in types:
        number = code.describe_number(code.get_type(component))
        if number and values.keys() >= {scope, rows, columns, use}:
            yield _Matrix(number, values[scope], values[use], values[rows], values[columns])


def _list_offered(physical: Physical) -> Iterator[_Matrix]:
    function = "GetPhysicalDeviceCooperativeMatrixPropertiesKHR"
    for product in physical.api.enumerate(function, "VkCooperativeMatrixPropertiesKHR", physical.handle):
        for component, use, rows, columns in (
            (product.AType, _LEFT, product.MSize, product.KSize),
            (product.BType, _RIGHT, product.KSize, product.NSize),
            (product.CType, _ACCUMULATOR, product.MSize, product.NSize),
            (product.ResultType, _ACCUMULATOR, product.MSize, product.NSize),
        ):
            yield _Matrix(_NUMBERS.get(component, ""), product.scope, use, rows, columns)
