"""Reading text as people save it, and writing files whole or not at all."""

import codecs
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pliant._errors import InputError

IMPORTED_AT = time.time()  # before any physics was, so source that is newer may not be what runs

PathLike = str | os.PathLike[str]


def decode(data: bytes) -> str:
    """Text with Unix line ends, from UTF-8 or UTF-16 (with or without a mark) or Windows-1252."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: PathLike, max_bytes: int) -> str:
    """The decoded text of a file of at most `max_bytes`."""
    return decode(read_bytes(path, max_bytes))


def read_bytes(path: PathLike, max_bytes: int) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, but got {path!r:.60}.")
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if len(data) > max_bytes:
        raise InputError(f"{path}: is larger than the limit of {max_bytes / 2**20:g} MiB. Is it the right file?")
    return data


def check_writable(path: PathLike) -> None:
    """Refuses an output path now, rather than after the work is done."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path}: is a folder. Give a file name.")
    if not target.parent.is_dir():
        raise InputError(f"{path}: the folder {target.parent} does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"{path}: the folder {target.parent} is read-only. Choose another.")


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which replaces `path` only if the block succeeds."""
    check_writable(path)
    target = Path(path)
    draft = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        yield draft
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Refuses a second writer of `path`, in any process. The lock is on a file beside it, so readers go on."""
    import filelock  # slow to import, and most runs record nothing

    marker = path.with_name(f".{path.name}.lock")
    try:
        held = filelock.FileLock(marker, timeout=0, thread_local=False).acquire()
    except filelock.Timeout:
        raise InputError(f"{path}: another recorder is writing it. Choose another name, or end that run.") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes no open file, and there filelock does it afterwards
                marker.unlink()
