"""The derivative of each operation."""

from collections.abc import Callable

from pliant._trace.statements import refuse
from pliant._trace.values import Scalar, Value, apply, select

# For each operation: (gradient of the result, result, *arguments) -> gradient of each argument.
RULES: dict[str, Callable[..., tuple[Scalar, ...]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g / b, -(g / b) * y),
    "neg": lambda g, y, a: (-g,),
    "abs": lambda g, y, a: (select(a < 0, -g, g),),
    "sqrt": lambda g, y, a: (0.5 * g / y,),
    "exp": lambda g, y, a: (g * y,),
    "log": lambda g, y, a: (g / a,),
    "sin": lambda g, y, a: (g * apply("cos", a),),
    "cos": lambda g, y, a: (-g * apply("sin", a),),
    "atan2": lambda g, y, a, b: (g * b / (a * a + b * b), -g * a / (a * a + b * b)),
    "floor": lambda g, y, a: (0.0,),
    "min": lambda g, y, a, b: (select(a <= b, g, 0.0), select(a <= b, 0.0, g)),
    "max": lambda g, y, a, b: (select(a >= b, g, 0.0), select(a >= b, 0.0, g)),
    "select": lambda g, y, c, a, b: (0.0, select(c, g, 0.0), select(c, 0.0, g)),
    "tangent": lambda g, y, a: (g,),
    "varying": lambda g, y, a: (g,),
}


def gradients_of_arguments(statement: Value, gradient: Scalar, result: Scalar, *args: Scalar) -> tuple[Scalar, ...]:
    if statement.op == "first_order":
        refuse(
            "This derivative passes through `deformation.V`, the spectrum, `constant` or `tangent`, which are right "
            "to first order only, so it has no gradient itself. Write it out, or use only F, b and J.",
            statement,
        )
    if statement.op not in RULES:
        refuse(f"{statement.op!r} has no gradient. Leave it out of what is differentiated.", statement)
    return RULES[statement.op](gradient, result, *args)
