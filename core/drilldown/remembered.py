"""What takes a pass over all rows is worked out once, for all who ask."""

from collections.abc import Callable, Hashable
from functools import wraps
from threading import Lock
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from cachetools import LRUCache

Owner = TypeVar("Owner")
Value = TypeVar("Value")
Rest = ParamSpec("Rest")
MOST_KEPT = 8


def remembered(
    function: Callable[Concatenate[Owner, Rest], Value],
) -> Callable[Concatenate[Owner, Rest], Value]:
    """Keeps a function's latest values for as long as its first argument lives. No value may
    refer to that argument, which would then live for good."""
    kept: WeakKeyDictionary[Any, LRUCache[Hashable, Value]] = WeakKeyDictionary()
    lock = Lock()

    @wraps(function)
    def recalled(owner: Owner, /, *arguments: Rest.args, **named: Rest.kwargs) -> Value:
        key = (*arguments, *named.items())
        with lock:
            own = kept.setdefault(owner, LRUCache(MOST_KEPT))
            if key in own:
                return own[key]
        value = function(owner, *arguments, **named)
        with lock:
            own[key] = value
        return value

    return recalled
