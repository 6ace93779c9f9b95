"""The bubblewrap command that confines CPython, and the system calls that it is refused.

Namespaces take away the network, other processes and every file but the interpreter and the system's libraries, which
are read-only. The filter closes the ways round one process's limits: more processes, and memory that the kernel holds.
"""

import errno
import os
import platform
import shutil
import struct
import sys
import sysconfig
from pathlib import Path

from endstop.core.errors import UsageError

OTHERWISE = 'Or use Sandbox("monty"), which needs no system support. Nothing was run.'

_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # the column below, and the kernel's AUDIT_ARCH
_REFUSED: dict[str, tuple[int, int | None]] = {
    "clone": (56, 220),
    "clone3": (435, 435),
    "fork": (57, None),
    "vfork": (58, None),
    "unshare": (272, 97),
    "ptrace": (101, 117),
    "process_vm_writev": (311, 271),
    "socket": (41, 198),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "mq_open": (240, 180),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "perf_event_open": (298, 241),
    "bpf": (321, 280),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _REFUSE, _X32 = 0x7FFF0000, 0x00050000 | errno.EPERM, 0x40000000
_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64")


def find_bubblewrap() -> str:
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        here = f"{platform.system()} on {platform.machine()}"
        raise UsageError(f"The CPython sandbox needs Linux on x86_64 or aarch64, and this is {here}. {OTHERWISE}")
    if not (program := shutil.which("bwrap")):
        raise UsageError(
            "The CPython sandbox needs bubblewrap, and there is no `bwrap` on PATH. "
            f"Install it, as with: apt install bubblewrap. {OTHERWISE}"
        )
    return program


def seccomp_filter() -> bytes:
    """The seccomp filter, in classic BPF. A call through another ABI has other numbers, so all those are refused."""
    column, architecture = _MACHINES[platform.machine()]
    tests = [(_IF_AT_LEAST, _X32), *((_IF_EQUAL, row[column]) for row in _REFUSED.values() if row[column])]
    program = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 0, len(tests) + 2, architecture),
        (_LOAD, 0, 0, 0),
        *((test, len(tests) - at, 0, number) for at, (test, number) in enumerate(tests)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _REFUSE),
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def command(filter_descriptor: int) -> list[str]:
    words = [find_bubblewrap(), "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"]
    words += ["--cap-drop", "ALL", "--uid", "65534", "--gid", "65534", "--hostname", "sandbox"]
    interpreter = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    standard = Path(sysconfig.get_path("stdlib"))
    shared = [str(path) for path in Path(sys.base_prefix, "lib").glob("*.so*")]  # libpython, and conda's libraries
    for path in dict.fromkeys([*_LIBRARIES, interpreter, str(standard), os.path.realpath(standard), *shared]):
        if path in _LIBRARIES or not any(Path(path).is_relative_to(folder) for folder in _LIBRARIES):
            words += ["--ro-bind-try", path, path]
    for installed in {standard / "site-packages", Path(os.path.realpath(standard), "site-packages")}:
        if installed.is_dir():
            words += ["--tmpfs", str(installed), "--remount-ro", str(installed)]
    words += ["--remount-ro", "/", "--chdir", "/", "--seccomp", str(filter_descriptor)]
    for name, value in {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "TZ": "UTC"}.items():
        words += ["--setenv", name, value]
    words += ["--setenv", "LD_LIBRARY_PATH", str(Path(sys.base_prefix, "lib"))]
    return [*words, interpreter, "-SBP", "-c", Path(__file__).with_name("guest.py").read_text("utf-8")]


def explain(said: str) -> UsageError:
    """Why bubblewrap did not start, from what it printed."""
    fix = "Check that `bwrap --unshare-all --ro-bind / / true` works for this user."
    if any(word in said.lower() for word in ("namespace", "uid map", "not permitted", "permission denied")):
        fix = (
            "This user may not make namespaces. Allow them: set the sysctl user.max_user_namespaces above 0 (and "
            "kernel.unprivileged_userns_clone to 1, where it exists); on Ubuntu, load an AppArmor profile for bwrap; "
            "in a container, use seccomp and AppArmor profiles that permit them."
        )
    return UsageError(f"bubblewrap cannot confine a program here: {said or 'it gave no reason'}\n{fix} {OTHERWISE}")
