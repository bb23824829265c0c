"""A cached property that takes no lock.

Before Python 3.12, `functools.cached_property` holds one lock for all the objects of a class. That makes threads wait
for one another, and a child that is forked while another thread holds the lock would wait for ever.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        def __init__(self, function: Callable[[Any], Any]) -> None:
            self.function, self.__doc__ = function, function.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.function.__name__, self.function(instance))
