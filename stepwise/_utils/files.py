"""Atomic file output."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomically(path: str | os.PathLike, *, mode: int | None = None) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` only if the block succeeds.

    Without `mode`, an existing file keeps its permissions.
    """
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f"The parent directory {str(path.parent)!r} of path does not exist. Create it first."
        )
    if path.is_dir():
        raise IsADirectoryError(f"{str(path)!r} is a directory; path must name a file.")
    if path.exists() and not path.is_file():  # a pipe or device must not be replaced
        with open(path, "wb") as file:
            yield file
        return
    path = path.resolve()  # a symbolic link keeps its target
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".stepwise-") as directory:
        with open(temporary_path := Path(directory, "output"), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            temporary_path.chmod(mode)
        elif path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
