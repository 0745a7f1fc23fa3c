"""File I/O for networks, with optional gzip compression, a size limit and atomic writes."""

import gzip
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pgmpy_lci.errors import LCIError

MAX_FILE_BYTES = 2**28  # uncompressed; the largest published networks take a few MB


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def read_bytes(path: Path) -> bytes:
    """Return the content of ``path``, decompressed if its suffix is ``.gz``."""
    if not is_compressed(path):
        _check_file_size(path.stat().st_size)
    try:
        with gzip.open(path) if is_compressed(path) else path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise LCIError(f"The file can't be decompressed as gzip ({error}).") from None
    _check_file_size(len(content))
    return content


def decode_utf8(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise LCIError(f"Line {line_number} is not UTF-8. Save the file as UTF-8.") from None


def write_text(path: Path, text: str) -> None:
    """Write ``text`` to ``path`` atomically as UTF-8, compressed if the suffix is ``.gz``."""
    content = text.encode()
    _check_file_size(len(content))
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(gzip.compress(content, mtime=0) if is_compressed(path) else content)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path on the same file system, which replaces ``path`` unless the ``with`` block raises."""
    target_path = path.resolve()
    if target_path.is_dir():
        raise IsADirectoryError(f"{path} is a directory. Pass the path of a file.")
    with TemporaryDirectory(dir=target_path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory) / path.name
        yield temporary_path
        if target_path.exists():
            shutil.copymode(target_path, temporary_path)
        temporary_path.replace(target_path)


def _check_file_size(byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise LCIError(f"The uncompressed file size exceeds the limit of {MAX_FILE_BYTES // 2**20} MiB.")
