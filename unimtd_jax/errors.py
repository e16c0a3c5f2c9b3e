"""The one exception that users are meant to see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, flag or array that cannot be used. The message names the cause."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a mistyped name, which suggests the nearest known one."""
    names = list(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f"There is no {what} '{name}'. {hint}")
