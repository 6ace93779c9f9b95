"""Text files under one folder.

- A path is opened one name at a time, each relative to the last, and no symbolic link is followed. So nothing outside
  is reached, even if a link appears during a call.
- A path with `..`, `.` or an empty name is refused, not tidied, so a rule on `args.path` sees the file that is used.
  So is another spelling of a name, on a disk that ignores case.
- A write replaces the file whole, or changes nothing.
"""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from heapq import nsmallest
from pathlib import Path

from endstop.core.codec import Json
from endstop.core.errors import ToolError, UsageError
from endstop.core.files import check_not_in_use
from endstop.core.results import ToolEffect
from endstop.tools.ready.limits import check_limits
from endstop.tools.tool import AnyTool, Tool

MAX_ENTRIES = 1000
MAX_DEPTH = 32
MAX_NAME_BYTES = 255


def _kind(mode: int) -> str:
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
    return kinds.get(stat.S_IFMT(mode), "special file")


def _expect(kind: str, name: str, inside: int) -> os.stat_result:
    """Refuse a name that is not of the expected kind.

    This gives the clear message. Safety rests on the flags with which the name is then opened.
    """
    found = os.stat(name, dir_fd=inside, follow_symlinks=False)
    if (actual := _kind(found.st_mode)) != kind:
        raise OSError(errno.EINVAL, f"{name!r} is a {actual}, not a {kind}")
    if _may_be_alias(name, inside) and name not in os.listdir(inside):
        raise OSError(errno.EINVAL, f"{name!r} is spelled otherwise on the disk. Write it as its folder lists it")
    check_not_in_use(found)
    return found


def _may_be_alias(name: str, inside: int) -> bool:
    """Whether a name may open a file of another name.

    Some disks ignore case, or how an accent is encoded. This spares the others a listing of the folder.
    """
    try:
        return not name.isascii() or bool(os.stat(name.swapcase(), dir_fd=inside, follow_symlinks=False))
    except FileNotFoundError:
        return False


@contextmanager
def _refusing(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {verb} {path!r}: {error.strerror}.") from None


@dataclass(frozen=True)
class _Folder:
    root: Path
    hidden: bool
    max_bytes: int

    def list(self, path: str = "") -> dict[str, Json]:
        """List one folder. Leave out `path` for the top one."""
        with _refusing("list", path), ExitStack() as handles:
            inside = self._descend(self._names(path.removesuffix("/")) if path not in ("", ".") else (), handles)
            with os.scandir(inside) as scan:
                shown = (entry for entry in scan if self.hidden or not entry.name.startswith("."))
                first = nsmallest(MAX_ENTRIES + 1, shown, key=lambda entry: entry.name)
                found = {entry.name: entry.stat(follow_symlinks=False) for entry in first[:MAX_ENTRIES]}
        entries = [{"name": name, "kind": _kind(it.st_mode), "bytes": it.st_size} for name, it in found.items()]
        return {"entries": entries, "truncated": len(first) > MAX_ENTRIES}

    def read(self, path: str, offset: int = 0) -> str:
        """Read a text file, such as notes/today.md. `offset` skips that many characters."""
        if offset < 0:
            raise ToolError(f"The offset is {offset}. Give 0 or more.")
        names = self._names(path)
        with _refusing("read", path), ExitStack() as handles:
            inside = self._descend(names[:-1], handles)
            _expect("file", names[-1], inside)
            with open(os.open(names[-1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=inside), "rb") as file:
                data = file.read(self.max_bytes + 1)
        if len(data) > self.max_bytes:
            raise ToolError(f"{path!r} is larger than the limit of {self.max_bytes} bytes.")
        try:
            return data.decode("utf-8-sig")[offset:]
        except UnicodeError:
            raise ToolError(f"{path!r} is not UTF-8 text.") from None

    def write(self, path: str, text: str) -> dict[str, Json]:
        """Create or replace a text file, and any folders on the way to it."""
        names = self._names(path)
        try:
            data = text.encode()
        except UnicodeError:
            raise ToolError("The text is not valid Unicode.") from None
        if len(data) > self.max_bytes:
            raise ToolError(f"The text has {len(data)} bytes, and the limit is {self.max_bytes}.")
        with ExitStack() as handles:
            with _refusing("write", path), ExitStack() as undo:
                inside = self._descend(names[:-1], handles, undo)
                _replace(names[-1], inside, data, undo)
                undo.pop_all()
            os.fsync(inside)  # the file has changed by now, so a failure here is no ToolError
        return {"path": path, "bytes": len(data)}

    def delete(self, path: str) -> dict[str, Json]:
        """Delete one file. A folder cannot be deleted."""
        names = self._names(path)
        with ExitStack() as handles:
            with _refusing("delete", path):
                inside = self._descend(names[:-1], handles)
                size = _expect("file", names[-1], inside).st_size
                os.unlink(names[-1], dir_fd=inside)
            os.fsync(inside)
        return {"path": path, "bytes": size}

    def _names(self, path: str) -> tuple[str, ...]:
        names = tuple(path.split("/"))
        if len(names) > MAX_DEPTH or any(len(name.encode(errors="replace")) > MAX_NAME_BYTES for name in names):
            raise ToolError(f"A path has at most {MAX_DEPTH} names, of up to {MAX_NAME_BYTES} bytes each.")
        if any(name in ("", ".", "..") or any(c < " " or "\ud800" <= c <= "\udfff" for c in name) for name in names):
            raise ToolError(
                f"{path!r} is not a plain path inside the folder. Write one like notes/today.md: "
                "no leading or doubled /, no . or .., and no control characters."
            )
        if not self.hidden and any(name.startswith(".") for name in names):
            raise ToolError(f"{path!r} has a name that starts with a dot, and those are out of reach.")
        return names

    def _descend(self, names: tuple[str, ...], handles: ExitStack, undo: ExitStack | None = None) -> int:
        """An open folder. Given `undo`, missing folders are made, and their removal is put there."""
        inside = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        handles.callback(os.close, inside)
        for name in names:
            if undo is not None:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=inside)
                    undo.callback(os.rmdir, name, dir_fd=inside)
            _expect("folder", name, inside)
            inside = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=inside)
            handles.callback(os.close, inside)
        return inside


def _replace(name: str, inside: int, data: bytes, undo: ExitStack) -> None:
    """Replace a file. A new file takes the name, so a hard link to the old one, wherever it is, keeps its text."""
    mode = None
    with suppress(FileNotFoundError):
        mode = _expect("file", name, inside).st_mode & 0o777
        if not mode & stat.S_IWUSR:
            raise OSError(errno.EACCES, "it is read-only")
    draft = f".endstop-{secrets.token_hex(8)}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=inside), "wb") as file:
        undo.callback(os.unlink, draft, dir_fd=inside)
        if mode is not None:
            os.fchmod(file.fileno(), mode)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, name, src_dir_fd=inside, dst_dir_fd=inside)


def file_tools(
    folder: str | os.PathLike[str],
    *,
    write: bool = False,
    delete: bool = False,
    hidden: bool = False,
    name: str = "file",
    max_bytes: int = 1_000_000,
) -> list[AnyTool]:
    """`NAME_list` and `NAME_read`, and if asked for, `NAME_write` and `NAME_delete`.

    Names that start with a dot, such as `.env` and `.git`, are out of reach unless `hidden` is true.
    """
    check_limits(max_bytes=max_bytes)
    if os.open not in os.supports_dir_fd:
        raise UsageError("The file tools need a POSIX system, such as Linux, macOS or WSL.")
    if not (root := Path(os.path.expanduser(folder)).resolve()).is_dir():
        raise UsageError(f"The file tools need a folder, and {root} is none. Make it first.")
    files = _Folder(root, hidden, max_bytes)
    effects: dict[str, ToolEffect] = {"list": "read", "read": "read"}
    effects |= {verb: "write" for verb, wanted in (("write", write), ("delete", delete)) if wanted}
    return [Tool(getattr(files, verb), effect=effect, name=f"{name}_{verb}") for verb, effect in effects.items()]
