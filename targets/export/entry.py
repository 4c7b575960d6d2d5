"""A plan as TIR: a function for each distinct kernel, and the entry that calls them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import starmap, zip_longest

import numpy as np
from tvm import tirx

from tinykiln.targets.bases import CONSTANTS, pointers
from tinykiln.targets.block import ExternalCall
from tinykiln.targets.codegen.context import ConstantPool, KernelContext, Tensor
from tinykiln.targets.codegen.module import Module, TirFunction, address_function
from tinykiln.targets.codegen.tir import Code, Expr, maximum, select
from tinykiln.targets.export.reset import emit_reset
from tinykiln.targets.library import LAYER_MARK, Address
from tinykiln.targets.plan.layer import Location, LoopInfo, RingCursor
from tinykiln.targets.plan.planner import Part, Plan, Repeated
from tinykiln.targets.plan.stage import Stage
from tinykiln.targets.target import Backend


def build_module(plan: Plan, name: str, backend: Backend, trace: bool, homes: Mapping[bytes, str]) -> Module:
    """With `trace`, the entry calls NAME_trace(layer) before each layer's steps and NAME_trace(-1) last."""
    module = Module(name, plan.bases, homes)
    entry = _EntryWriter(plan, module, Code(backend), trace)
    entry.add_parts(plan.parts)
    entry.finish()
    reset = Code(backend)
    emit_reset(reset, plan, lambda data: _constants_address() + module.add_constants(data))
    module.functions[f"{name}_reset"] = TirFunction(reset.function(), {})
    return module


def _constants_address(base: str = CONSTANTS) -> Expr:
    return tirx.call_extern("int32", address_function(base))


def _turned(tensor: Tensor, turn: RingCursor) -> Tensor:
    """Adds a parameter, for the cursor's address."""
    code = tensor.code
    first = code.let(maximum(code.memory(code.parameter("cursor"), "int32").load(0) + turn.start, -turn.rows))
    wrapped = select(first < 0, first + turn.rows, select(first >= turn.rows, first - turn.rows, first))
    return replace(tensor, ring=turn.rows, turn=code.let(wrapped))


_Call = tuple[str, list[Address]]
"""A layer's function, and the addresses of its pools of constants."""


class _EntryWriter:
    def __init__(self, plan: Plan, module: Module, code: Code, trace: bool) -> None:
        self._plan, self._module, self._code, self._trace = plan, module, code, trace
        self._bases = {name: code.parameter(name) for name in pointers(module.bases)}
        self._bases |= {base: code.let(_constants_address(base)) for base in module.constant_bases}
        can_fail = any(layer.call for layer in plan.program.layers)
        self._status = code.parameter("status") if can_fail else None
        self._steps: dict[LoopInfo, Expr] = {}

    def add_parts(self, parts: Sequence[Part]) -> None:
        for part in parts:
            if isinstance(part, Repeated):
                for step in self._loop(part.loop):
                    self._steps[part.loop] = step
                    self.add_parts(part.parts)
            elif call := part.layers[0].call:
                self._add_external(part, call)
            else:
                self._add_stage(part)

    def _loop(self, loop: LoopInfo) -> Iterator[Expr]:
        if loop.condition is None:
            return self._code.loop(loop.trips)
        flag = self._code.let(self._pointer(self._address(loop.condition), loop.condition))
        return self._code.loop_while(self._code.memory(flag, "uint8"), loop.trips)

    def _add_external(self, stage: Stage, call: ExternalCall) -> None:
        code, module, block = self._code, self._module, stage.layers[0].output
        record = module.add_weights(call.record, len(call.record), block.buffer.alignment)
        module.for_npu.add(call.record)
        addresses = (record, self._address(block))
        module.external_stacks[call.function] = call.stack
        self._announce(stage.start)
        self._mark(stage.start, call.function, addresses)
        status = code.let(tirx.call_extern("int32", call.function, *map(self._pointer, addresses)))
        with code.when(tirx.NE(status, 0)):
            code.memory(self._status, "int32").store(0, status)
            code.add(tirx.Return(tirx.const(0, "int32")))

    def _add_stage(self, stage: Stage) -> None:
        code, calls = self._code, [self._kernel(stage, index) for index in range(len(stage.layers))]
        if len(calls) == 1:
            self._announce(stage.start)
            steps = stage.kernels[0].steps
            for step in code.loop(steps):
                self._call(stage, 0, calls[0], steps - 1 - step if stage in self._plan.backward else step)
            return
        turns = np.array(list(self._plan.steps(stage)), np.uint8)
        table = code.memory(self._pointer((CONSTANTS, self._module.add_constants(turns.tobytes()))), "uint8")
        for turn in code.loop(len(turns)):
            layer, step = table.load(2 * turn), table.load(2 * turn + 1)
            self._announce(stage.start + layer)
            self._dispatch(stage, calls, range(len(calls)), layer, step)

    def finish(self) -> None:
        self._announce(-1)
        self._code.add(tirx.Return(tirx.const(0, "int32")))
        self._module.functions[self._module.entry] = TirFunction(self._code.function("int32"), {})

    def _dispatch(self, stage: Stage, calls: Sequence[_Call], among: range, layer: Expr, step: Expr) -> None:
        if len(among) == 1:
            self._call(stage, among[0], calls[among[0]], step)
            return
        middle = len(among) // 2
        for below in self._code.branches(layer < among[middle]):
            self._dispatch(stage, calls, among[:middle] if below else among[middle:], layer, step)

    def _announce(self, layer: Expr) -> None:
        if self._trace:
            self._code.call(f"{self._module.name}_trace", layer)

    def _kernel(self, stage: Stage, index: int) -> _Call:
        layer, kernel, code = stage.layers[index], stage.kernels[index], Code(self._code.backend)
        step = code.parameter("step") if kernel.steps > 1 else 0
        *inputs, output = (
            Tensor(code, operand, code.parameter("tensor"), *stage.ring_of(location, operand))
            for location, operand in zip(layer.locations, kernel.operands, strict=True)
        )
        inputs = [_turned(x, at.turn) if at.turn else x for x, at in zip(inputs, layer.inputs, strict=True)]
        scratch = code.parameter("scratch") if kernel.scratch else 0
        pools = [ConstantPool(tirx.Var(name, "int32")) for name in ("constants", "shared")]
        (own, shared), first = pools, kernel.steps - 1 if stage in self._plan.backward else 0
        kernel.emit(KernelContext(code, step, tuple(inputs), output, scratch, own, shared, first))
        code.parameters += [pool.address for pool in pools if pool.data]
        function = self._module.add_kernel(TirFunction(code.function(), code.asm_blocks), layer.operator)
        filled = [bytes(pool.data) for pool in pools if pool.data]
        passes = layer.repeats * max(1, kernel.counts.flash_bytes / max(1, sum(map(len, filled))))
        return function, [self._module.add_weights(data, passes * len(data)) for data in filled]

    def _call(self, stage: Stage, index: int, call: _Call, step: Expr) -> None:
        (function, constants), scratch = call, stage.scratch[index]
        locations = list(stage.layers[index].locations)
        locations += [location.turn.cursor for location in locations if location.turn]
        addresses = [self._address(location) for location in locations]
        addresses += [self._plan.address(scratch)] if scratch.size else []
        addresses += constants
        self._mark(stage.start + index, function, addresses)
        arguments = [step] if stage.kernels[index].steps > 1 else []
        self._code.call(function, *arguments, *starmap(self._pointer, zip_longest(addresses, locations)))

    def _mark(self, layer: int, function: str, addresses: Sequence[Address]) -> None:
        self._module.calls[layer] = (function, tuple(addresses))
        self._module.marks.append(f"{LAYER_MARK}{layer}")
        self._code.call(self._module.marks[-1])

    def _address(self, location: Location) -> Address:
        """At the first step of any loop."""
        buffer = location.buffer
        if buffer.constant is not None:
            base, offset = self._module.add_weights(buffer.constant.tobytes(), buffer.size)
            return base, offset + location.offset
        return self._plan.address(buffer, location.offset)

    def _pointer(self, address: Address, location: Location | None = None) -> Expr:
        moved = sum(self._steps[loop] * stride for loop, stride in (location.moves if location else ()))
        return self._bases[address[0]] + (address[1] + moved)
