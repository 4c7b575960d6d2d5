"""TVM's LLVM back end, with none of the passes that would tie the code to TVM's runtime."""

from functools import partial
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tinykiln.cores import Core
from tinykiln.targets.backends.arm.intrinsics import SMMLAR
from tinykiln.targets.codegen.module import Module, address_function
from tinykiln.targets.codegen.tir import KEEP_SINGLE, OPAQUE, intrinsic
from tinykiln.targets.microkernel import AsmBlock
from tinykiln.targets.options import FloatAbi

_CORE_REGISTERS = (*(f"r{number}" for number in range(13)), "lr")


def _target(cpu: Core, float_abi: FloatAbi | None) -> Any:
    features = ["-fp64"] if float_abi in ("softfp", "hard") else ["-fpregs"]
    features += ["+dsp"] if "dsp" in cpu.features and "helium" not in cpu.features else []
    return tvm.target.Target(
        {
            "kind": "llvm",
            "mtriple": f"{cpu.architecture}-unknown-none-{'eabihf' if float_abi == 'hard' else 'eabi'}",
            "mcpu": cpu.name,
            "mattr": features,
            "mfloat-abi": "hard" if float_abi == "hard" else "soft",
            "vector-width": 128,
            "opt-level": 2,
            "cl-opt": ["-vectorize-loops:bool=0"],
        }
    )


def _inlined(signature: str, body: str) -> str:
    return f"define linkonce_odr {signature} alwaysinline nounwind {{\n  {body}\n}}\n"


def _block_function(name: str, microkernel: AsmBlock) -> str:
    count = len(microkernel.arguments)
    clobbered = [register for register in _CORE_REGISTERS if register not in microkernel.arguments]
    clobbered += [f"d{number}" for number in range(16 * microkernel.vectors)]
    constraints = [f"={{{register}}}" for register in microkernel.arguments]
    constraints += [*map(str, range(count)), *(f"~{{{name}}}" for name in (*clobbered, "cc", "memory"))]
    text = microkernel.text.replace("\n", "\\0A")
    values = ", ".join(f"i32 %a{index}" for index in range(count))
    call = (
        f'call {{{", ".join(["i32"] * count)}}} asm sideeffect "{text}", "{",".join(constraints)}"({values})'
    )
    return _inlined(f"void @{name}({values})", f"{call}\n  ret void")


def _wrapping_function(operation: str, dtype: str) -> str:
    bits, _, lanes = dtype.removeprefix("uint").partition("x")
    type = f"<{lanes} x i{bits}>" if lanes else f"i{bits}"
    signature = f"{type} @wrapping_{operation}_{dtype}({type} %a, {type} %b)"
    return _inlined(signature, f"%c = {operation} {type} %a, %b\n  ret {type} %c")


def _wrapping(function: Any, used: set[tuple[str, str]]) -> Any:
    """Unsigned arithmetic wraps, as it does in C. TVM would tell LLVM that it never overflows."""

    def called(operation: str, node: Any) -> Any:
        if not (dtype := str(node.ty.dtype)).startswith(("uint32", "uint64")):
            return node
        used.add((operation, dtype))
        return tirx.call_pure_extern(dtype, f"wrapping_{operation}_{dtype}", node.a, node.b)

    rules = [(kind, partial(called, kind.__name__.lower())) for kind in (tirx.Add, tirx.Sub, tirx.Mul)]
    return function.with_body(tvm_ffi.structural_map(function.body, rules))


def _support(module: Module, wrapping: set[tuple[str, str]]) -> str:
    """What TIR cannot say, as LLVM functions that are inlined into it."""
    microkernels = {
        name: microkernel
        for function in module.functions.values()
        for name, microkernel in function.asm_blocks.items()
    }
    parts = [
        *(f"@{module.name}_{base} = external dso_local constant i8\n" for base in module.constant_bases),
        _inlined(f"void @{KEEP_SINGLE}()", "call void @llvm.sideeffect() noduplicate\n  ret void"),
        _inlined(f"i32 @{OPAQUE}(i32 %a)", '%b = call i32 asm sideeffect "", "=r,0"(i32 %a)\n  ret i32 %b'),
        _inlined(
            f"i32 @{SMMLAR}(i32 %a, i32 %b, i32 %c)",
            '%d = call i32 asm "smmlar $0, $1, $2, $3", "=r,r,r,r"(i32 %a, i32 %b, i32 %c) memory(none)\n'
            "  ret i32 %d",
        ),
        *(
            _inlined(
                f"i32 @{address_function(base)}()",
                f'%a = call i32 asm "", "=r,0"(ptr @{module.name}_{base})\n  ret i32 %a',
            )
            for base in module.constant_bases
        ),
        *(
            _inlined(f"void @{mark}()", f'call void asm sideeffect "{mark}_${{:uid}}:", ""()\n  ret void')
            for mark in module.marks
        ),
        *(_block_function(name, microkernel) for name, microkernel in microkernels.items()),
        *(_wrapping_function(*each) for each in sorted(wrapping)),
    ]
    return "".join(parts)


def _unfused(function: Any) -> Any:
    """LLVM fuses a float product with a sum on some cores and in some loops, but never across a fence."""

    def fenced(product: Any) -> Any:
        type = str(product.ty.dtype)
        return intrinsic("llvm.arithmetic.fence", type, product) if type.startswith("float") else product

    return function.with_body(tvm_ffi.structural_map(function.body, (tirx.Mul, fenced)))


def generate_assembly(
    module: Module, cpu: Core, float_abi: FloatAbi | None, exact_floats: bool = False
) -> str:
    """With `exact_floats`, every float is rounded as `ops.core_floats` has it."""
    wrapping: set[tuple[str, str]] = set()
    functions = {
        name: _wrapping(function.tir, wrapping).with_attr("global_symbol", name)
        for name, function in module.functions.items()
    }
    if exact_floats and float_abi in ("softfp", "hard"):
        functions = {name: _unfused(function) for name, function in functions.items()}
    entry = functions[module.entry]
    imported = tirx.AttrStmt(
        0, "pragma_import_llvm", tvm.ir.StringImm(_support(module, wrapping)), entry.body
    )
    functions[module.entry] = entry.with_body(imported)
    target = _target(cpu, float_abi)
    bound = tirx.transform.BindTarget(target)(tvm.IRModule(functions))
    return str(tvm.get_global_func("target.build.llvm")(bound, target).inspect_source("s"))
