"""Finds the part of a loop over independent items that can be done ahead, for a group of them in vector registers."""

from collections.abc import Iterator
from enum import Enum

from pliant._trace.access.vectors import WIDTH
from pliant._trace.statements import EFFECTS, LOOPS, VARIABLE_WRITES, Block
from pliant._trace.values import COMPARISONS, Scalar, Value, kind_of

COPIES = ("constant", "varying", "first_order")
_OPS = {  # by the kind of the last argument
    "real": {*COMPARISONS, *COPIES, "tangent", "add", "sub", "mul", "div", "neg", "abs", "min", "max", "select", "cast"}
    | {"sqrt", "floor", "exp", "log"},
    "int": {*COMPARISONS, "add", "sub", "mul", "neg", "min", "max", "and", "or", "shl", "shr", "select", "cast"},
    "bool": {"and", "or", "not", "select", "cast"},
}


class Form(Enum):
    """How a value changes from item to item of a group."""

    SAME = "not at all"
    RAMP = "by 1"
    VECTOR = "in any way"


class Plan:
    """Attributes:
    forms: Of the statements that can be done ahead, in order. Those inside a `repeat` follow it.
    moved: Those that are then not done again for each item. Loads and the arithmetic of addresses are.
    results: The moved values that the rest of the loop uses.
    """

    def __init__(self, loop: Value) -> None:
        assert loop.body is not None
        self._loop, self._own = loop, {loop, *loop.body.walk()}
        self._variables = {statement for statement in self._own if statement.op == "variable"}
        while self._find_forms(loop.body):
            pass
        self.moved = {s for s, form in self.forms.items() if form is Form.VECTOR and s.op != "load"}
        self.moved |= {inner for s in self.moved if s.body is not None for inner in s.body.walk()}
        used = (a for statement in loop.body.walk() if statement not in self.moved for a in _values(statement))
        self.results = list(dict.fromkeys(value for value in used if value in self.moved))

    @property
    def pays(self) -> bool:
        """Each result costs a store and a load."""
        return len(self.moved) > 2 * len(self.results)

    def form(self, x: Scalar) -> Form | None:
        return self.forms.get(x) if isinstance(x, Value) and x in self._own else Form.SAME

    def _find_forms(self, body: Block) -> bool:
        """Returns whether it must start again, as it took a variable for a vector that the rest of the loop needs."""
        self.forms: dict[Value, Form] = {self._loop: Form.RAMP}
        self._aligned, self._of_reals, has_written = {self._loop}, set[Value](), False
        for statement in body.statements:
            has_written = has_written or any(s.op in EFFECTS for s in _with_inner(statement))
            if statement.body is None:
                self._add(statement, may_load=not has_written)
            elif not self._add_repeat(statement):
                for inner in _in_loops(statement):  # LLVM would take these out of their loop, and do them for each item
                    is_safe = inner.op != "load" or not isinstance(inner.args[1], Value)
                    if is_safe and inner.op not in ("variable", "get", *VARIABLE_WRITES):
                        self._add(inner, may_load=False)
        needed = {s.args[0] for s in self._own if s.op in ("get", *VARIABLE_WRITES) and s not in self.forms}
        needed &= self._variables
        self._variables -= needed
        return bool(needed)

    def _add_repeat(self, repeat: Value) -> bool:
        """One that only computes can go round until every item of the group has stopped."""
        assert repeat.body is not None
        if repeat.op != "repeat" or any(self.form(bound) is not Form.SAME for bound in repeat.args):
            return False
        before = dict(self.forms)
        self.forms[repeat] = Form.VECTOR
        for statement in repeat.body.statements:
            if statement.op == "load" or any(a is repeat for a in statement.args):
                is_movable = False
            elif is_movable := statement.op == "stop_if" and self.form(statement.args[0]) is not None:
                self.forms[statement] = Form.VECTOR
            else:
                is_movable = self._add(statement, may_load=False)
            if not is_movable:
                self.forms = before
                return False
        return True

    def _add(self, statement: Value, may_load: bool) -> bool:
        if form := self._form_of(statement, may_load):
            self.forms[statement] = form
            if any(a in self._of_reals for a in _values(statement)) or (statement.kind, form) == ("real", Form.VECTOR):
                self._of_reals.add(statement)
        return form is not None

    def _form_of(self, statement: Value, may_load: bool) -> Form | None:
        op, args, forms = statement.op, statement.args, [self.form(a) for a in statement.args]
        if statement.body is not None or op in EFFECTS or None in forms:
            return None
        if op == "variable":
            return Form.VECTOR if statement in self._variables and statement.kind != "long" else None
        if op in ("get", *VARIABLE_WRITES):
            return Form.VECTOR if forms[0] is Form.VECTOR else None
        is_same = all(form is Form.SAME for form in forms)
        if op == "load":  # one whose address takes real arithmetic is of a grid, where a gather is slow
            memory = statement.detail
            may_load = memory is None or memory.constant or (may_load and not memory.contended)
            if not may_load or any(a in self._of_reals for a in _values(statement)):
                return None
            return Form.SAME if is_same else None if statement.kind == "long" else Form.VECTOR
        if not args or op not in _OPS.get(kind_of(args[-1]), ()) or "long" in map(kind_of, (statement, *args)):
            return None
        return Form.SAME if is_same else self._of_ramp(statement, forms) or Form.VECTOR

    def _of_ramp(self, statement: Value, forms: list[Form | None]) -> Form | None:
        """A ramp is aligned if it starts from a multiple of `WIDTH`. Then only its low bits change."""
        op, args = statement.op, statement.args
        if op == "add" and set(forms) == {Form.RAMP, Form.SAME}:
            ramp, same = args if forms[0] is Form.RAMP else args[::-1]
            if ramp in self._aligned and _is_multiple(same):
                self._aligned.add(statement)
            return Form.RAMP
        if op in ("shr", "and") and forms[0] is Form.RAMP and args[0] in self._aligned and isinstance(args[1], int):
            if op == "shr" and 1 << args[1] >= WIDTH:
                return Form.SAME
            if op == "and" and args[1] % WIDTH == WIDTH - 1:
                self._aligned.add(statement)
                return Form.RAMP
        return None


def _is_multiple(x: Scalar) -> bool:
    """Whether an integer is sure to be one of `WIDTH`."""
    if not isinstance(x, Value):
        return x % WIDTH == 0
    return {"add": all, "mul": any}.get(x.op, lambda _: False)(map(_is_multiple, x.args))


def _values(statement: Value) -> list[Value]:
    return [a for a in statement.args if isinstance(a, Value)]


def _with_inner(statement: Value) -> list[Value]:
    return [statement, *(statement.body.walk() if statement.body is not None else ())]


def _in_loops(statement: Value) -> Iterator[Value]:
    if statement.body is not None and statement.op in LOOPS:
        yield from statement.body.walk()
    elif statement.body is not None:
        for inner in statement.body.statements:
            yield from _in_loops(inner)
