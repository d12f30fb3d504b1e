"""Files that appear whole or not at all."""

import errno
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
MAKE_ROOM = "Make room, or raise the quota or `ulimit -f`"


def check_writable(path: PathLike) -> None:
    """Raises now what writing `path` would raise after the work is done."""
    target = Path(path)
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {target}: it is a folder; give a file name")
    if target.exists() and not target.is_file():  # an atomic write would put a file in its place
        raise OSError(f"cannot write {target}: it is a device or a pipe; give a file name")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: the folder {target.parent} does not exist; create it first")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {target}: the folder {target.parent} is read-only")


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """Through links of both kinds. The file need not exist yet."""
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def refuse_overwriting(inputs: Iterable[PathLike], outputs: Iterable[PathLike], role: str = "output") -> None:
    """`inputs` may be slow to list: that happens only if one of `outputs` exists."""
    existing = {_identity(path): path for path in outputs if os.path.isfile(path)}
    for source in inputs if existing else ():
        if os.path.isfile(source) and (target := existing.get(_identity(source))):
            raise ValueError(f"the {role} {target} would replace {source}, which is an input; give it another name")


def _identity(path: PathLike) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yields a scratch name beside `path`, which replaces `path` only if the block succeeds."""
    check_writable(path)
    target = Path(path)
    scratch = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield scratch
        if not scratch.is_symlink():
            with scratch.open("rb") as file:
                os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise OSError(error.errno, f"{error.strerror}; that file is as it was. {MAKE_ROOM}", str(target)) from None
    finally:
        scratch.unlink(missing_ok=True)


def read_text(path: Path, size: int = -1) -> str:
    """The file, or its first `size` bytes. Windows' byte order marks are understood."""
    with path.open("rb") as file:
        data = file.read(size)
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def append_text(path: PathLike, text: str) -> None:
    before = Path(path).read_bytes() if Path(path).is_file() else b""
    with atomic_path(path) as scratch:
        scratch.write_bytes(before + os.fsencode(text))
