"""Writes a trace into Taichi's syntax tree. It, `machine_code` and `program` use Taichi's private interface."""

import ctypes
import hashlib
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import taichi as ti
from taichi._lib import core

from pliant._trace import access, program
from pliant._trace.access.vectors import WIDTH
from pliant._trace.arguments import Layout
from pliant._trace.rules import RULES
from pliant._trace.statements import MEMORY_WRITES, Block
from pliant._trace.trace import Trace
from pliant._trace.values import COMPARISONS, Scalar, Value, convert, kind_of, split_constant

_LLVM_TYPES = {ti.i32: "i32", ti.i64: "i64", ti.f32: "float", ti.f64: "double"}
_ACCESSES = ("load", *MEMORY_WRITES, "prefetch")
_ARITHMETIC = {*RULES, *COMPARISONS, "and", "or", "xor", "not", "shl", "shr", "cast", "bits", "set", "increase"}
_DEEPEST = 32  # of an expression, which Taichi walks by recursion
_RENAMED = {
    **{name: f"cmp_{name}" for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{name: f"bit_{name}" for name in ("and", "or", "xor", "shl")},
    "shr": "bit_sar",
    "not": "logic_not",
    "quotient": "div",
}


def taichi_kernel(
    name: str,
    traced: Trace,
    live: set[Value],
    parameters: list[Value],
    constant_memory: Layout | None = None,
    salt: bytes = b"",
) -> Any:
    """A tensor parameter is its address. A `salt` changes Taichi's key for the kernel, and no code.

    With the layout of a GPU's `constant_memory`, the parameters are read from there, and Taichi knows of none.
    """

    def build(kernel: Any) -> None:
        emitter = Emitter(kernel.ast_builder(), ti.f64 if traced.double else ti.f32, live, salt)
        kernel.finalize_rets()
        for index, symbol in enumerate(parameters):
            if constant_memory is None:
                emitter.declare(kernel, symbol)
            else:
                field, kind, *_ = constant_memory._fields_[index]
                emitter.place(symbol, getattr(constant_memory, field).offset, issubclass(kind, ctypes.Array))
        kernel.finalize_params()
        emitter.kernel(traced.root)

    return program.current().create_kernel(build, name, core.AutodiffMode.NONE)


class Emitter:
    """Emits one kernel."""

    def __init__(self, builder: Any, real: Any, live: set[Value], salt: bytes) -> None:
        self.builder, self.live = builder, live
        self._arguments: dict[Value, Any] = {}
        self._offsets, self._tables = dict[Value, int](), dict[Value, int]()  # on a GPU: see `place`
        self.expressions: dict[Value, Any] = {}
        self._prologue, self._unnamed = Block(None), set[Value]()
        self._zeros: Any = None  # a vector, in the top-level loop being written
        self._numbers: dict[Value, int] = {}
        config = ti.lang.impl.current_cfg()
        self._on_gpu = config.arch == ti.cuda
        self._bitcode = access.bitcode("cuda" if self._on_gpu else sys.platform)
        # Even with fast math, Taichi's root on a GPU is a long, exact one.
        self._has_quick_root = self._on_gpu and config.fast_math and real == ti.f32
        self._calls = hashlib.sha256(self._bitcode.read_bytes() + salt)
        self.types = {"bool": ti.u1, "int": ti.i32, "long": ti.i64, "real": real}
        self.where = core.DebugInfo("")

    def declare(self, kernel: Any, symbol: Value) -> None:
        dtype = ti.i64 if symbol.op == "tensor" else self.types[symbol.kind]
        slot = kernel.insert_scalar_param(dtype, symbol.detail)
        self._arguments[symbol] = self._checked(core.make_arg_load_expr(slot, dtype, False, True, 0, self.where))
        self._numbers[symbol] = len(self._numbers)

    def place(self, symbol: Value, offset: int, by_value: bool) -> None:
        """In place of `declare`, for an argument that a GPU finds `offset` bytes into its constant memory."""
        (self._tables if by_value else self._offsets)[symbol] = offset
        self._numbers[symbol] = len(self._numbers)

    def kernel(self, root: Block) -> None:
        """Arithmetic outside the parallel loops is repeated in each, because it would cost a launch of its own."""
        self._unnamed = _used_once_nearby(root, self.live)
        for statement in root.statements:
            if statement.op == "teams":
                self._statement(statement)
            else:
                self._prologue.statements.append(statement)

    def block(self, block: Block) -> None:
        for statement in block.statements:
            self._statement(statement)

    def _statement(self, statement: Value) -> None:
        if statement not in self.live:
            return
        self._numbers.setdefault(statement, len(self._numbers))
        if statement.body is not None:
            self._nested(statement, statement.body)
        elif statement.op == "load" and (table := statement.args[0]) in self._tables:
            size = core.data_type_size(self.types[table.kind])
            self.expressions[statement] = self._constant(table.kind, self._tables[table] + statement.args[1] * size)
        elif statement.op in _ACCESSES:
            is_shared = self._on_gpu and statement.args[0].op == "shared"
            (self._access_shared if is_shared else self._access_tensor)(statement)
        else:
            self._plain(statement)

    def _constant(self, kind: str, offset: int) -> Any:
        self._call(kind, "argument", self._named(self._operand(offset)), result := self._zero(kind))
        return result

    def _checked(self, expression: Any) -> Any:
        expression.type_check(ti.lang.impl.current_cfg())
        return expression

    def _named(self, expression: Any) -> Any:
        return self._checked(self.builder.expr_var(self._checked(expression), self.where))

    def _operand(self, x: Scalar, kind: str | None = None) -> Any:
        if isinstance(x, Value):
            return self.expressions[x]
        kind = "long" if kind == "long" and kind_of(x) == "int" else kind_of(x)
        make = {"bool": core.make_const_expr_bool, "real": core.make_const_expr_fp}.get(kind, core.make_const_expr_int)
        return self._checked(make(self.types[kind], x))

    def _group(self, *expressions: Any) -> Any:
        group = core.ExprGroup()
        for expression in expressions:
            group.push_back(expression)
        return group

    def _branch(self, condition: Any, emit: Callable[[], None]) -> None:
        self.builder.begin_frontend_if(condition, self.where)
        self.builder.begin_frontend_if_true()
        emit()
        self.builder.pop_scope()
        self.builder.begin_frontend_if_false()  # Taichi crashes without an else
        self.builder.pop_scope()

    def _nested(self, statement: Value, body: Block) -> None:
        builder, args = self.builder, [self._operand(a) for a in statement.args]
        if statement.op == "frozen":
            self.block(body)
        elif statement.op == "when":
            self._branch(args[0], lambda: self.block(body))
        else:
            if statement.op == "teams":
                builder.block_dim(statement.detail)
            index = builder.make_id_expr("")
            builder.begin_frontend_range_for(index, *args, self.where)
            self.expressions[statement] = self._named(index)
            if statement.op == "teams":
                self.expressions |= {symbol: self._named(load) for symbol, load in self._arguments.items()}
                for symbol, offset in self._offsets.items():
                    self.expressions[symbol] = self._constant("long" if symbol.op == "tensor" else symbol.kind, offset)
                if any(inner.op == "vector" for inner in body.walk()):
                    zeros = [self._operand(0.0)] * WIDTH
                    self._zeros = self._named(builder.make_matrix_expr([WIDTH], self.types["real"], zeros, self.where))
                self.block(self._prologue)
            self.block(body)
            if statement.op == "teams":  # Taichi's cache key ignores what calls are given, but sees this constant
                self._named(self._operand(int.from_bytes(self._calls.digest()[:7], "big"), "long"))
            builder.end_frontend_range_for()

    def _access_shared(self, statement: Value) -> None:
        op, (buffer, address, _, *values) = statement.op, statement.args
        base, constant = split_constant(address)
        is_masked_sum = (op, buffer.kind, statement.detail.hint) == ("atomic_add", "int", "masked")
        if is_masked_sum and base is not None and base.op == "add":
            parts = [self._named(self._operand(x)) for x in (*base.args, constant, values[0])]
            return self._call("int", "add_shared", self.expressions[buffer], *parts)
        indices = self._group(self._operand(address))
        place = self._checked(self.builder.expr_subscript(self.expressions[buffer], indices, self.where))
        value = self._operand(values[0], buffer.kind) if values else None
        if op == "load":
            self.expressions[statement] = self._named(place)
        elif op in ("store", "add_to"):
            value = value if op == "store" else self._checked(core.expr_add(place, value))
            self.builder.expr_assign(place, value, self.where)
        else:
            name = values[1] if op == "fetch" else "add"
            atomic = getattr(core, f"expr_atomic_{_RENAMED.get(name, name)}")
            self.expressions[statement] = self._named(atomic(place, value))

    def _access_tensor(self, statement: Value) -> None:
        op, (buffer, address, offset, *values) = statement.op, statement.args
        if not self._on_gpu:  # after `widen_addresses`
            base = self._checked(core.value_cast(self._operand(address), ti.i64))
            index = self._named(core.expr_add(base, self._operand(offset, "long")))
        else:
            index = self.expressions[address] if isinstance(address, Value) else self._named(self._operand(address))

        def call(name: str, value: Any) -> Any:
            variable = self._named(value)
            self._calls.update(repr((name, self._numbers[buffer], self._numbers.get(address))).encode())
            self._call(buffer.kind, name, self.expressions[buffer], index, variable)
            return variable

        value = self._operand(values[0] if values else convert(0, buffer.kind), buffer.kind)
        is_narrow = self.types[buffer.kind] in (ti.i32, ti.f32)
        if op == "add_to":
            call("store", core.expr_add(call("load", value), value))
        elif op == "load" and (statement.detail is None or statement.detail.constant):
            self.expressions[statement] = call("load_constant", value)
        elif op in ("load", "store") and self._on_gpu and statement.detail.hint and is_narrow:
            self.expressions[statement] = call(f"{op}_{statement.detail.hint}", value)
        else:
            self.expressions[statement] = call(values[1] if op == "fetch" else op.removeprefix("atomic_"), value)

    def _call(self, kind: str, name: str, *variables: Any) -> None:
        """A function of the bitcode, which may write to its arguments."""
        function, arguments = f"{_LLVM_TYPES[self.types[kind]]}_{name}", self._group(*variables)
        self.builder.insert_external_func_call(
            0, "", str(self._bitcode), function, arguments, self._group(), self.where
        )

    def _among_lanes(self, op: str, args: list[Any]) -> Any:
        whole_warp, zero = self._checked(core.make_const_expr_int(ti.u32, -1)), self._operand(0)
        function, arguments = {
            "barrier": ("block_barrier_or_i32", [zero]),
            "reconverge": ("warp_barrier", [whole_warp]),
            "of_lane": ("cuda_shfl_sync_i32", [whole_warp, *args, self._operand(31)]),
        }[op]
        return core.insert_internal_func_call(getattr(core.InternalOp, function), self._group(*arguments))

    def _plain(self, statement: Value) -> None:
        builder, op, kind = self.builder, statement.op, statement.kind
        wide = "long" if "long" in (kind, *map(kind_of, statement.args)) else None
        args = [self._operand(a, wide) for a in statement.args]
        if op in ("set", "increase"):
            builder.expr_assign(args[0], args[1] if op == "set" else self._checked(core.expr_add(*args)), self.where)
        elif op == "stop_if":
            self._branch(args[0], lambda: builder.insert_break_stmt(self.where))
        elif op == "shared" and not self._on_gpu:  # after `place_shared_arrays`
            memory, team, size, first = args
            own = self._checked(core.expr_mul(self._checked(core.value_cast(team, ti.i64)), size))
            self.expressions[statement] = self._named(core.expr_add(memory, self._checked(core.expr_add(own, first))))
        elif op == "shared":
            array = builder.expr_alloca_shared_array([statement.detail], self.types[kind], self.where)
            self.expressions[statement] = self._checked(array)
        elif op in ("barrier", "reconverge", "of_lane"):
            self.expressions[statement] = self._named(self._among_lanes(op, args))
        elif op == "side_by_side":
            self.expressions[statement] = parts = [self._named(x) for x in args]
            self._call("real", op, *parts)
        elif op in ("vector", "vector_store"):
            self._vector_call(statement, args)
        elif op == "call":  # of `machine_code`, by its address
            self._call("long", op, *args)
        elif op == "part":
            self.expressions[statement] = args[0][statement.args[1]]
        elif op in ("variable", "tangent"):
            self.expressions[statement] = self._zero(kind)
        elif op in ("get", "constant", "varying", "first_order"):
            self.expressions[statement] = self._named(args[0])
        elif op == "rank" or (op == "sqrt" and self._has_quick_root):
            self.expressions[statement] = result = self._named(args[0])
            self._call(kind, op, result)
        elif op in ("cast", "bits"):
            cast = core.value_cast if op == "cast" else core.bits_cast
            self._define(statement, cast(args[0], self.types[kind]))
        else:
            self._define(statement, getattr(core, f"expr_{_RENAMED.get(op, op)}")(*args))

    def _zero(self, kind: str) -> Any:
        """A new variable."""
        if kind != "vector":
            return self._named(self._operand({"real": 0.0, "bool": False}.get(kind, 0), kind))
        return self._named(self._zeros)

    def _vector_call(self, statement: Value, args: list[Any]) -> None:
        given = list(zip(statement.args, args, strict=True))
        self._calls.update(repr((statement.detail, [self._numbers.get(a) for a in statement.args])).encode())
        variables = [expression if isinstance(a, Value) else self._named(expression) for a, expression in given]
        if statement.kind != "none":
            self.expressions[statement] = result = self._zero(statement.kind)
            variables.append(result)
        self._call("real", f"vector_{statement.detail}", *variables)

    def _define(self, statement: Value, expression: Any) -> None:
        self.expressions[statement] = (self._checked if statement in self._unnamed else self._named)(expression)


def _used_once_nearby(root: Block, live: set[Value]) -> set[Value]:
    """Values that can be written into the one expression that uses them. Taichi's time is quadratic in its names."""
    uses = Counter(a for statement in live for a in statement.args if isinstance(a, Value))
    found, depths = set[Value](), Counter[Value]()
    for block in (statement.body for statement in root.walk() if statement.body is not None):
        own = set(block.statements)
        for statement in block.statements:
            for a in statement.args if statement in live and statement.op in _ARITHMETIC else ():
                if isinstance(a, Value) and uses[a] == 1 and a in own and depths[a] < _DEEPEST:
                    found.add(a)
                    depths[statement] = max(depths[statement], depths[a] + 1)
    return found
