"""Declares the part of Vulkan that some C code uses, so that it builds where Vulkan's headers are not installed.

The types and constants are those of the binding, by which the executor lays out its calls.
"""

import re
from functools import cache
from typing import Any

from gpuval.runtime.vulkan.binding import ffi

_NOT_CODE = re.compile(r'/\*.*?\*/|"[^"\n]*"', re.DOTALL)  # comments and strings, which hold users' text
_GLOBAL_FUNCTIONS = ("vkCreateInstance", "vkEnumerateInstanceVersion", "vkEnumerateInstanceExtensionProperties")
_OF_A_DEVICE = ("VkDevice", "VkQueue", "VkCommandBuffer")
_LOADED_APART = "vkGetInstanceProcAddr"


def spell_type(ctype: Any) -> str:
    """Return the name of a type, as Vulkan's headers have it."""
    if ctype.kind == "function":
        return "PFN_vkVoidFunction"
    if is_handle(ctype):
        return spell_type(ctype.item).removesuffix("_T")
    if ctype.kind == "pointer":
        item = "const char" if ctype.item.cname == "char" else spell_type(ctype.item)
        return f"{item}*" if item.endswith("*") else f"{item} *"
    return str(ctype.cname).split()[-1] if "Vk" in ctype.cname else str(ctype.cname)


def is_handle(ctype: Any) -> bool:
    """Tell whether a type is that of a Vulkan object."""
    return bool(ctype.kind == "pointer" and ctype.item.cname.endswith("_T"))


def declare_variable(ctype: Any, name: str) -> str:
    """Return the declaration of a variable or a member, without its semicolon."""
    if ctype.kind == "array":
        return declare_variable(ctype.item, f"{name}[{ctype.length}]")
    spelt = spell_type(ctype)
    return f"{spelt}{name}" if spelt.endswith("*") else f"{spelt} {name}"


def declare_vulkan(code: str) -> str:
    """Return declarations of each type, constant and function of Vulkan that this code names."""
    names = sorted(set(re.findall(r"\b(?:Vk[A-Z]|vk[A-Z]|VK_)\w+", _NOT_CODE.sub("", code))))
    types = _Types()
    for name in names:
        if name.startswith("Vk"):
            types.add(ffi.typeof(name), needs_members=True)
    functions = {name: ffi.typeof(f"PFN_{name}") for name in names if name.startswith("vk")}
    for signature in functions.values():
        for ctype in (signature.result, *signature.args):
            types.add(ctype)
    constants = [f"#define {name} {_get_constant(name)}" for name in names if name.startswith("VK_")]
    parts = (constants, types.names.values(), types.structs.values(), _declare_functions(functions))
    return "\n\n".join("\n".join(lines) for lines in parts)


@cache
def _get_constant(name: str) -> int:
    return int(ffi.integer_const(name))


class _Types:
    """The declarations of some types, in an order that C accepts."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {"": "typedef void (*PFN_vkVoidFunction)(void);"}
        self.structs: dict[str, str] = {}

    def add(self, ctype: Any, needs_members: bool = False) -> None:
        """Declare a type, and those that it is made of. A struct that is only pointed to needs no members."""
        if ctype.kind == "array":
            self.add(ctype.item, needs_members)
            return
        name = spell_type(ctype)
        if is_handle(ctype):
            self.names[name] = f"typedef struct {name}_T *{name};"
        elif ctype.kind == "pointer":
            self.add(ctype.item)
        elif ctype.kind == "enum":
            self.names[name] = f"typedef int32_t {name};"
        elif ctype.kind in ("struct", "union"):
            self.names[name] = f"typedef {ctype.kind} {name} {name};"
            if needs_members and name not in self.structs:
                for _, field in ctype.fields:
                    self.add(field.type, needs_members=True)
                members = [f"{declare_variable(field.type, member)};" for member, field in ctype.fields]
                self.structs[name] = f"{ctype.kind} {name} {{\n{_fill_lines(members)}\n}};"


def _fill_lines(parts: list[str], width: int = 112) -> str:
    """Put as many parts on each indented line as fit."""
    lines = ["   "]
    for part in parts:
        if len(lines[-1]) + len(part) >= width:
            lines.append("   ")
        lines[-1] += f" {part}"
    return "\n".join(lines)


def _declare_functions(functions: dict[str, Any]) -> list[str]:
    """Return a type and a variable for each function, and macros that list those which are looked up together."""
    lines = []
    groups: dict[str, list[str]] = {"GLOBAL": [], "INSTANCE": [], "DEVICE": []}
    for name, signature in functions.items():
        parameters = ", ".join(map(spell_type, signature.args))
        lines.append(f"typedef {spell_type(signature.result)} (*PFN_{name})({parameters});")
        if name in _GLOBAL_FUNCTIONS:
            groups["GLOBAL"].append(f"DO({name})")
        elif spell_type(signature.args[0]) in _OF_A_DEVICE and name != "vkGetDeviceProcAddr":
            groups["DEVICE"].append(f"DO({name})")
        elif name != _LOADED_APART:
            groups["INSTANCE"].append(f"DO({name})")
    for group, members in groups.items():
        lines.append(f"#define EACH_{group}_FUNCTION(DO)\n{_fill_lines(members)}".replace("\n", " \\\n"))
    return lines
