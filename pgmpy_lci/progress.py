"""Progress bars, which are displayed only if both the caller and pgmpy's configuration enable them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pgmpy import config
from tqdm.auto import tqdm

_IS_ALLOWED = ContextVar("progress", default=True)


def is_enabled() -> bool:
    return _IS_ALLOWED.get() and bool(config.SHOW_PROGRESS)


@contextmanager
def hide_bars_unless(show_progress: bool) -> Iterator[None]:
    """Hide all progress bars inside the ``with`` block unless ``show_progress`` is true."""
    token = _IS_ALLOWED.set(bool(show_progress) and _IS_ALLOWED.get())
    try:
        yield
    finally:
        _IS_ALLOWED.reset(token)


def create_bar(description: str, total: int | None = None) -> tqdm:
    """Return a progress bar that is displayed after a delay of one second."""
    return tqdm(desc=description, total=total, delay=1, leave=False, disable=not is_enabled())
