"""What every `sim[name]` has in common."""

import operator
from collections.abc import Callable
from typing import Any

from pliant._errors import InputError


class Member:
    """Pickles and copies as a name in its simulation, so that it belongs to the copy of that."""

    name: str
    _simulation: Callable[[], Any]  # a weak reference

    def __reduce__(self) -> tuple[Any, ...]:
        if (simulation := self._simulation()) is None:
            raise InputError(f"{self.name!r} cannot be copied, because its simulation is gone. Keep that too.")
        return operator.getitem, (simulation, self.name)
