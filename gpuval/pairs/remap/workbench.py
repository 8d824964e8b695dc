"""Holds the two modules while a bridge is built, and the edits that all its parts share."""

from gpuval.base.errors import InputError
from gpuval.pairs.interface.changes import InterfaceChange
from gpuval.pairs.remap.claims import Claim
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.loose_uniforms import name_id
from gpuval.spirv.edit.stage_variables import list_beside, undecorate
from gpuval.spirv.enums import Capability, Op
from gpuval.spirv.reflect.layout import Layout
from gpuval.spirv.reflect.places import Remap

# What the original's declarations may need, once they are copied into the rewrite.
_CAPABILITIES = (
    *(Capability.Float16, Capability.Float64, Capability.Int8, Capability.Int16, Capability.Int64),
    *(Capability.StorageInputOutput16, Capability.StoragePushConstant16, Capability.StoragePushConstant8),
    *(Capability.StorageBuffer16BitAccess, Capability.UniformAndStorageBuffer16BitAccess),
    *(Capability.StorageBuffer8BitAccess, Capability.UniformAndStorageBuffer8BitAccess),
    *(Capability.Sampled1D, Capability.Image1D, Capability.StorageImageExtendedFormats),
    *(Capability.StorageImageReadWithoutFormat, Capability.StorageImageWriteWithoutFormat),
)
_EXTENSIONS = ("SPV_KHR_16bit_storage", "SPV_KHR_8bit_storage")


class NoBridgeError(Exception):
    """The rewrite uses a resource in a way that the bridge cannot carry over."""


class Workbench:
    """The original, the rewrite that is being edited, and the account of what was done to it."""

    def __init__(self, old: Context, new: Context, remap: Remap | None) -> None:
        """With a `remap` of None, only what one application could drive unchanged is bridged."""
        self.old, self.new = old, new
        self.old_layout, self.new_layout = Layout(old), Layout(new)
        self.is_remapped, self._given = remap is not None, remap or {}
        self.is_edited = False
        self.names: set[str] = set()  # of all in the rewrite that could be given a match
        self.matches: list[str] = []  # what was matched to what, where the two are not declared alike
        self.claims: list[Claim] = []
        self.doubts: list[str] = []
        self.unmatched: list[InterfaceChange] = []

    def find_given(self, *names: str) -> str | tuple[float, ...] | None:
        """Return what the user or a pass gave for any of these names of the rewrite."""
        self.names.update(names)
        return next((self._given[name] for name in names if name in self._given), None)

    def leave_unmatched(self, what: str, after: str) -> None:
        self.unmatched.append(InterfaceChange(what, "absent", after))

    def take_capabilities(self) -> None:
        for capability in filter(self.old.has_capability, _CAPABILITIES):
            self.new.add_capability(capability)
        for extension in self.old.features.extensions.intersection(_EXTENSIONS):
            self.new.add_extension(extension)

    def declare_variable(self, storage: int, type_id: int, name: str, beside: int) -> int:
        """Declare a variable in the rewrite, for the entry points that list the variable `beside`."""
        ctx = self.new
        self.is_edited = True
        variable = ctx.declare(Op.Variable, ctx.types.get(Op.TypePointer, storage, type_id), storage)
        name_id(ctx, variable, name)
        list_beside(ctx, variable, beside)
        return variable

    def redecorate(self, id: int, kind: int, number: int) -> None:
        """Give an id of the rewrite another binding, location or the like. An absent one counts as 0."""
        if (self.new.decoration(id, kind) or (0,)) != (number,):
            undecorate(self.new, id, [kind])
            self.new.decorate(id, kind, number)
            self.is_edited = True


def no_such_name(name: str, target: str, what: str) -> InputError:
    return InputError(f"remap: {name!r} is to stand for {target!r}, but the original uses no {what} of that name")
