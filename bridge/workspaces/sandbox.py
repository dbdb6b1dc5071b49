"""Turns a list of what a process may see into a bubblewrap command line."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bridge.workspaces.errors import Reason, WorkspaceError

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/var/lib/ca-certificates")
_CPUS = "/sys/devices/system/cpu"
# Only these parts of /etc: the rest holds passwords and keys, which a bridge that runs as root could read.
_ETC_TO_RUN = ("alternatives", "group", "ld.so.cache", "localtime", "nsswitch.conf", "passwd")
_ETC_TO_WORK = (
    *("gai.conf", "host.conf", "hostname", "hosts", "protocols", "resolv.conf", "services"),
    *("ca-certificates", "crypto-policies", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf", "ssl/ca-bundle.pem"),
    *("pki/ca-trust", "pki/java", "pki/tls/cert.pem", "pki/tls/certs", "pki/tls/openssl.cnf"),
    *("debian_version", "fonts", "ld.so.conf", "ld.so.conf.d", "locale.alias", "magic", "mime.types", "os-release"),
    *("ImageMagick-*", "R", "java*", "maven/m2.conf", "maven/logging", "perl", "php", "python3*"),
    *("terminfo", "timezone"),
)
# The kernel lets user 0 write these without any capability, and some name a program for it to run.
_KERNEL_CONTROLS = ("/proc/sys", "/proc/sysrq-trigger", "/proc/acpi", "/proc/fs", "/proc/scsi")
_KERNEL_SECRETS = ("/proc/keys", "/proc/kpageflags", "/proc/slabinfo", "/proc/timer_list", "/proc/vmallocinfo")
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent"),
)
_MOST_LINKS = 40


@dataclass(frozen=True, slots=True)
class OwnMount:
    """A real path that the bridge made, shown at `inside` or else at its own place."""

    path: Path
    writable: bool = False
    inside: Path | None = None


@dataclass(frozen=True, slots=True)
class SandboxView:
    """What a sandbox shows besides the system. `read` and `write` appear with the links that lead to them.

    `hidden` and `protected` matter only beneath those: the first is covered, and the second is made read-only.
    """

    own: tuple[OwnMount, ...] = ()
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    protected: tuple[Path, ...] = ()
    network: bool = False


def bubblewrap(view: SandboxView) -> tuple[str, ...]:
    """The command line, without the command. It reads the disk.

    Start it from the event loop's thread: the sandbox is killed when the thread that started it ends.
    """
    writable = [path.resolve() for path in view.write]
    trusted = (
        folder for folder in os.get_exec_path() if folder.startswith("/") and follow(Path(folder, "x"), writable)
    )
    if not (program := shutil.which("bwrap", path=os.pathsep.join(trusted))):
        raise WorkspaceError(Reason.NO_SANDBOX, "bwrap is not installed")
    mounts = _Mounts(writable)
    for path in (*_system(view.network), *view.read):
        mounts.show(path, "--ro-bind")
    for path in view.write:
        mounts.show(path, "--bind")
    for path in view.protected:
        mounts.protect(path)
    for path in (*view.hidden, *_unreadable_to_others(Path("/usr/local/etc"))):
        mounts.hide(path)
    for own in view.own:
        mounts.add(own)
    return (os.path.realpath(program), *_ISOLATION, *(() if view.network else ("--unshare-net",)), *mounts.arguments())


def follow(path: Path, untrusted: Sequence[Path] = ()) -> tuple[Path, dict[Path, str]] | None:
    """The real path and the links on the way. None if the way enters an `untrusted` folder, whose links may lie."""
    real, left, links = Path("/"), list(path.parts[1:]), {}
    for _ in range(_MOST_LINKS):
        while left:
            name = left.pop(0)
            if beneath(real, untrusted):
                return None
            step = real.parent if name == ".." else real / name
            if os.path.islink(step):  # noqa: PTH114 (`Path.is_symlink` raises in a folder that we may not enter)
                links[step] = str(target := step.readlink())
                real, left = Path("/"), [*(real / target).parts[1:], *left]
                break
            real = step
        else:
            return real, links
    return None


def beneath(path: Path, folders: Iterable[Path]) -> bool:
    """True for one of the folders itself, too."""
    return any(path.parts[: len(folder.parts)] == folder.parts for folder in folders)


def overlap(one: Path, other: Path) -> bool:
    return beneath(one, [other]) or beneath(other, [one])


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, says no when a folder on the way may not be entered."""
    return os.access(path, os.F_OK)


def _system(for_work: bool) -> Iterator[Path]:
    yield from map(Path, (*_SYSTEM, _CPUS))
    yield from (Path("/etc", name) for name in _ETC_TO_RUN)
    if for_work:
        yield from (path for pattern in _ETC_TO_WORK for path in Path("/etc").glob(pattern))


def _unreadable_to_others(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        for name in (*folders, *files):
            if exists(path := Path(folder, name)) and not path.lstat().st_mode & stat.S_IROTH:
                yield path


class _Mounts:
    """Collects one mount for each path, and orders them so that a deeper one lies on top."""

    def __init__(self, writable: Sequence[Path]) -> None:
        self._untrusted = writable
        self._links: dict[Path, str] = {}
        self._covers: list[Path] = []
        self._mounts: dict[Path, tuple[str, ...]] = {
            Path("/proc"): ("--proc",),
            Path("/dev"): ("--dev",),
            Path("/tmp"): ("--tmpfs",),
        }
        self._mounts |= {Path(path): ("--ro-bind", path) for path in _KERNEL_CONTROLS if exists(Path(path))}
        self._mounts |= {Path(path): ("--ro-bind", os.devnull) for path in _KERNEL_SECRETS if exists(Path(path))}

    def show(self, path: Path, how: str) -> None:
        if (found := follow(path, self._untrusted)) and exists(found[0]):
            real, links = found
            self._links |= links
            self._mounts[real] = (how, str(real))

    def add(self, own: OwnMount) -> None:
        self._mounts[own.inside or own.path] = ("--bind" if own.writable else "--ro-bind", str(own.path))

    def protect(self, path: Path) -> None:
        if exists(path) and path.resolve() == path and self._is_shown(path):
            self._pin_folders_above(path)
            self._mounts[path] = ("--ro-bind", str(path))

    def hide(self, path: Path) -> None:
        real = Path(os.path.realpath(path))
        how = (self._mounts.get(real) or self._mounts.get(self._holder(real), ("",)))[0]
        # A missing file is covered where the agent could otherwise write it.
        if how == "--bind" or (how == "--ro-bind" and exists(real)):
            self._pin_folders_above(real)
            if real.is_dir():
                self._mounts[real] = ("--tmpfs",)
                self._covers.append(real)
            else:
                self._mounts[real] = ("--ro-bind", os.devnull)

    def _pin_folders_above(self, path: Path) -> None:
        """A mount point cannot be renamed, so the agent cannot move the path from under its cover."""
        holder = self._holder(path)
        if self._mounts.get(holder, ("",))[0] == "--bind":
            for folder in path.parents[: path.parents.index(holder)]:
                self._mounts[folder] = ("--bind", str(folder))

    def _holder(self, path: Path) -> Path:
        return next((folder for folder in path.parents if folder in self._mounts), Path("/"))

    def arguments(self) -> Iterator[str]:
        links = {path: ("--symlink", target) for path, target in self._links.items() if not self._is_shown(path)}
        for path, how in sorted((links | self._mounts).items(), key=lambda mount: mount[0].parts):
            if how != ("--ro-bind", str(path)) or not self._is_shown(path, ("--ro-bind",)):
                yield from (*how, str(path))
        # What is left writable here would be kept in memory.
        for path in (*self._covers, Path("/dev"), Path("/")):
            yield from ("--remount-ro", str(path))

    def _is_shown(self, path: Path, ways: tuple[str, ...] = ("--ro-bind", "--bind")) -> bool:
        holder = self._holder(path)
        return any(self._mounts.get(holder) == (how, str(holder)) for how in ways)
