"""From a module to the C file that a user builds."""

import re

import tvm
from tvm import tirx

from tinykiln.targets.backends.portable.lowering import lowered
from tinykiln.targets.bases import STATE, c_parameters, pointers
from tinykiln.targets.codegen.module import Module
from tinykiln.targets.codegen.tir import KEEP_SINGLE
from tinykiln.targets.export.templates import template

_DEFINITION = re.compile(r"^TVM_DLL (\w+ (\w+)\([^\n]*\{\n.*?^\})", re.MULTILINE | re.DOTALL)
"""What TVM writes around these is for its own runtime."""
_UNROLL_PRAGMA = re.compile(r"^ *#pragma unroll 1\n", re.MULTILINE)
"""TVM writes it before each while loop, and GCC warns of it."""
_BYTES_IN_A_LINE = 32


def _memory(module: Module) -> list[str]:
    """The blocks that an address can name. The state and the constants are the second and the third."""
    first, *others = (name for name in pointers(module.bases) if name != STATE)
    return [first, STATE, "tk_constants", *others]


def write_source(module: Module) -> str:
    name = module.name
    blocks = {key: block for each in module.functions.values() for key, block in each.asm_blocks.items()}
    symbols = {key: key for key in module.functions} | {module.entry: "tk_run", f"{name}_reset": "tk_reset"}
    own, dropped = {*module.functions, *blocks}, {KEEP_SINGLE, *module.marks}
    functions = {
        symbols[key]: lowered(each.tir, own, dropped).with_attr("global_symbol", symbols[key])
        for key, each in module.functions.items()
    }
    target = tvm.target.Target("c")
    bound = tirx.transform.BindTarget(target)(tvm.IRModule(functions))
    written = str(tvm.get_global_func("target.build.c")(bound, target).inspect_source())
    written = _UNROLL_PRAGMA.sub("", written)
    definitions = {symbol: text for text, symbol in _DEFINITION.findall(written)}
    constants = module.constants or b"\0"
    return template(__package__, "model.c.j2").render(
        name=name,
        run=module.run,
        parameters=c_parameters(module.bases),
        pointers=pointers(module.bases),
        memory=_memory(module),
        traced=f"{name}_trace(" in definitions["tk_run"],
        blocks=blocks,
        functions="\n\n".join(f"TK_KERNEL {definitions[symbol]}" for symbol in functions),
        constants=(
            ",".join(map(str, constants[at : at + _BYTES_IN_A_LINE]))
            for at in range(0, len(constants), _BYTES_IN_A_LINE)
        ),
    )
