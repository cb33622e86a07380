"""The exception and the warning that the library raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class ModelError(ValueError):
    """A fault in a model, its data or the way it is run, found before any sampling."""


class ConvergenceWarning(UserWarning):
    """The draws were returned, but the chains have not converged or are frozen."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name most like `name`, or nothing."""
    by_lower = {str(other).strip().lower(): other for other in known}
    close = get_close_matches(str(name).strip().lower(), by_lower, n=1, cutoff=0.75)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""
