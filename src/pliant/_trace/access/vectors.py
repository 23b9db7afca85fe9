"""The LLVM text of a CPU's vector operations, which Taichi lacks but for + − × ÷.

Every vector is `WIDTH` reals to Taichi. One of integers or truth values keeps them in the bits of those. A function
takes each argument by its address, and then that of any result.
"""

from collections.abc import Iterator

WIDTH = 16
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_REAL_FUNCTIONS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "exp": "exp", "log": "log"}
_INTEGER_OPERATORS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and", "or": "or", "shl": "shl", "shr": "ashr"}
_Function = tuple[str, tuple[str, ...], str | None, str]  # its name, arguments, result, and lines that make %r of %a0…


def text() -> str:
    declarations: dict[str, None] = {}
    functions = [part for bits in (32, 64) for part in _Precision(bits, declarations).definitions()]
    return "\n".join([*functions, *declarations, ""])


def _vector(scalar: str) -> str:
    return f"<{WIDTH} x {scalar}>"


class _Precision:
    """The kinds "real", "int" and "bool" are vectors; "one real", "one int" and "one long" are scalars."""

    def __init__(self, bits: int, declarations: dict[str, None]) -> None:
        self._bits, self._declarations = bits, declarations
        self._scalars = {"real": "float" if bits == 32 else "double", "int": "i32", "bool": "i1", "long": "i64"}
        self._suffixes = {"real": f"f{bits}", "int": "i32"}
        self._types = {kind: _vector(scalar) for kind, scalar in self._scalars.items()}
        self._types |= {f"one {kind}": scalar for kind, scalar in self._scalars.items()}

    def definitions(self) -> Iterator[str]:
        for name, arguments, result, lines in (*self._arithmetic(), *self._moves("real"), *self._moves("int")):
            kinds = [*arguments, *([result] if result else [])]
            parameters = ", ".join(f"{self._stored(kind)}* %p{k}" for k, kind in enumerate(kinds))
            body = [line for k, kind in enumerate(arguments) for line in self._read(k, kind)]
            body += [*lines.split("; "), *(self._write(len(arguments), result) if result else ()), "ret void"]
            head = f"define weak_odr void @{self._scalars['real']}_vector_{name}({parameters}) alwaysinline {{"
            yield "\n  ".join([head, *body]) + "\n}"

    def _arithmetic(self) -> Iterator[_Function]:
        real, whole, truth = (self._types[kind] for kind in ("real", "int", "bool"))
        yield "real_neg", ("real",), "real", f"%r = fneg {real} %a0"
        yield "int_neg", ("int",), "int", f"%r = sub {whole} zeroinitializer, %a0"
        yield "bool_not", ("bool",), "bool", f"%r = icmp eq {truth} %a0, zeroinitializer"
        for op, name in _REAL_FUNCTIONS.items():
            yield f"real_{op}", ("real",), "real", self._intrinsic(name, "real", 1)
        for op in ("min", "max"):
            yield f"real_{op}", ("real", "real"), "real", self._intrinsic(f"{op}num", "real", 2)
            yield f"int_{op}", ("int", "int"), "int", self._intrinsic(f"s{op}", "int", 2)
        for op, name in _INTEGER_OPERATORS.items():
            yield f"int_{op}", ("int", "int"), "int", f"%r = {name} {whole} %a0, %a1"
        for op in ("and", "or"):
            yield f"bool_{op}", ("bool", "bool"), "bool", f"%r = {op} {truth} %a0, %a1"
        for op in _COMPARISONS:
            yield f"real_{op}", ("real", "real"), "bool", f"%r = fcmp o{op} {real} %a0, %a1"
            signed = op if op in ("eq", "ne") else f"s{op}"
            yield f"int_{op}", ("int", "int"), "bool", f"%r = icmp {signed} {whole} %a0, %a1"
        yield "select", ("bool", "real", "real"), "real", f"%r = select {truth} %a0, {real} %a1, {real} %a2"
        yield "to_real", ("int",), "real", f"%r = sitofp {whole} %a0 to {real}"
        yield "to_int", ("real",), "int", f"%c = fptosi {real} %a0 to {whole}; %r = freeze {whole} %c"
        any_set = f"%m = bitcast {truth} %a0 to i{WIDTH}; %n = icmp ne i{WIDTH} %m, 0; %r = zext i1 %n to i32"
        yield "any", ("bool",), "one int", any_set
        yield "lanes", (), "int", f"%r = freeze {whole} <{', '.join(f'i32 {k}' for k in range(WIDTH))}>"

    def _moves(self, kind: str) -> Iterator[_Function]:
        """Memory is an address, an index and an offset. Lanes that are false in a mask read 0 and touch nothing."""
        one, many, whole, truth = self._scalars[kind], self._types[kind], self._types["int"], self._types["bool"]
        spread = f"%s = insertelement {many} undef, {one} %a0, i32 0; "
        spread += f"%r = shufflevector {many} %s, {many} undef, {whole} zeroinitializer"
        yield f"{kind}_spread", (f"one {kind}",), kind, spread

        start = f"%b = inttoptr i64 %a0 to {one}*; %e = getelementptr {one}, {one}* %b, i32 %a2"
        run = f"{start}; %f = getelementptr {one}, {one}* %e, i32 %a1; %v = bitcast {one}* %f to {many}*"
        scattered = f"{start}; %v = getelementptr {one}, {one}* %e, {whole} %a1"
        store = f"{run}; store {many} %a3, {many}* %v, align 4"
        yield f"{kind}_store", ("one long", "one int", "one int", kind), None, store

        lanes, suffix = f"v{WIDTH}", self._suffixes[kind]
        for name, index, place, pointer, overload in (
            ("load", "one int", run, f"{many}*", f"p0{lanes}{suffix}"),
            ("gather", "int", scattered, _vector(f"{one}*"), f"{lanes}p0{suffix}"),
        ):
            read = self._declared(many, f"masked.{name}.{lanes}{suffix}.{overload}", pointer, "i32", truth, many)
            call = f"%r = call {read}({pointer} %v, i32 4, {truth} %a3, {many} zeroinitializer)"
            yield f"{kind}_{name}", ("one long", index, "one int", "bool"), kind, f"{place}; {call}"

    def _intrinsic(self, name: str, kind: str, arity: int) -> str:
        vector = self._types[kind]
        function = self._declared(vector, f"{name}.v{WIDTH}{self._suffixes[kind]}", *[vector] * arity)
        return f"%r = call {function}({', '.join(f'{vector} %a{k}' for k in range(arity))})"

    def _declared(self, result: str, name: str, *parameters: str) -> str:
        self._declarations[f"declare {result} @llvm.{name}({', '.join(parameters)})"] = None
        return f"{result} @llvm.{name}"

    def _stored(self, kind: str) -> str:
        return self._types[kind if kind.startswith("one") else "real"]

    def _read(self, k: int, kind: str) -> list[str]:
        stored, lanes = self._stored(kind), _vector(f"i{self._bits}")
        if kind not in ("int", "bool"):
            return [f"%a{k} = load {stored}, {stored}* %p{k}, align 4"]
        cast = "bitcast" if self._types[kind] == lanes else "trunc"
        return [
            f"%x{k} = load {stored}, {stored}* %p{k}, align 4",
            f"%y{k} = bitcast {stored} %x{k} to {lanes}",
            f"%a{k} = {cast} {lanes} %y{k} to {self._types[kind]}",
        ]

    def _write(self, k: int, kind: str) -> list[str]:
        stored, lanes = self._stored(kind), _vector(f"i{self._bits}")
        if kind not in ("int", "bool"):
            return [f"store {stored} %r, {stored}* %p{k}, align 4"]
        cast = "bitcast" if self._types[kind] == lanes else "zext"
        return [
            f"%y = {cast} {self._types[kind]} %r to {lanes}",
            f"%x = bitcast {lanes} %y to {stored}",
            f"store {stored} %x, {stored}* %p{k}, align 4",
        ]
