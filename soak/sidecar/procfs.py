"""What /proc says of other processes. One that has gone, or is not ours to see, gives an empty answer."""

import contextlib
import ipaddress
import os
import socket
import struct
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import psutil

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_TICKS = os.sysconf("SC_CLK_TCK")
_BOOTED = psutil.boot_time()
_PF_KTHREAD = 0x200000
_PAGE_MB = os.sysconf("SC_PAGE_SIZE") / 2**20


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    name: str
    parent: int
    born: int  # in ticks since boot, which tells it from a later process with the same pid
    cpu_s: float  # with that of the children that it has waited for
    rss_mb: float
    reaped_s: float = 0.0  # their part of it
    of_kernel: bool = False

    @property
    def started(self) -> int:
        return round(_BOOTED + self.born / _TICKS)


@dataclass(frozen=True, slots=True)
class Listener:
    address: Address
    port: int
    inode: int


def read(path: str | Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs more than the read)
            return file.readall().decode(errors="replace")
    except OSError:
        return ""


def link(path: str) -> str:
    try:
        return os.readlink(path)  # noqa: PTH115
    except OSError:
        return ""


def names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []


def process(pid: int) -> Process | None:
    head, _, tail = read(f"/proc/{pid}/stat").rpartition(") ")
    fields = tail.split()
    if len(fields) < 22 or fields[0] in "ZX":
        return None
    cpu_s, reaped_s = (sum(map(int, fields[first:15])) / _TICKS for first in (11, 13))
    rss_mb = int(fields[21]) * _PAGE_MB
    name, of_kernel = head.partition("(")[2], bool(int(fields[6]) & _PF_KTHREAD)
    return Process(pid, name, int(fields[1]), int(fields[19]), cpu_s, rss_mb, reaped_s, of_kernel)


def pids() -> list[tuple[int, int]]:
    """Each with the inode of its folder, which is another once the pid is used again."""
    with os.scandir("/proc") as entries:
        return [(int(each.name), each.inode()) for each in entries if each.name.isdigit()]


class Table:
    """Every process but the kernel's, at one moment."""

    _of_kernel: ClassVar[set[tuple[int, int]]] = set()  # a host with hundreds of cores has thousands

    def __init__(self) -> None:
        listed, known = pids(), Table._of_kernel
        found = {key: each for key in listed if key not in known and (each := process(key[0]))}
        Table._of_kernel = known.intersection(listed) | {key for key, each in found.items() if each.of_kernel}
        self.processes = {each.pid: each for each in found.values() if not each.of_kernel}
        self._children = defaultdict(list)
        for each in self.processes.values():
            self._children[each.parent].append(each)
        self._named: dict[frozenset[str], list[Process]] = {}

    def named(self, names: frozenset[str]) -> list[Process]:
        if names not in self._named:
            self._named[names] = [each for each in self.processes.values() if each.name in names]
        return self._named[names]

    def tree(self, pid: int, without: Container[int] = ()) -> list[Process]:
        tree = [self.processes[pid]] if pid in self.processes else []
        for each in tree:
            tree += [child for child in self._children.get(each.pid, []) if child.pid not in without]
        return tree

    def server_tree(self, pid: int) -> list[Process]:
        """Without this sidecar, its supervisor and their children, where the server is an ancestor of theirs."""
        return self.tree(pid, {os.getpid(), os.getppid()})


def listeners(pid: int | str = "self") -> list[Listener]:
    """The listening TCP sockets in the network namespace of a process."""
    return [Listener(*_endpoint(fields[1]), int(fields[9])) for fields in _sockets(_tcp(pid), "0A")]


def outgoing(pid: int) -> dict[int, tuple[Address, int]]:
    """The far end of each connection that was made from the network namespace of a process, by inode."""
    table = _tcp(pid)
    accepting = {fields[1][-4:] for fields in _sockets(table, "0A")}
    made = (fields for fields in _sockets(table, "01") if fields[1][-4:] not in accepting)
    return {int(fields[9]): _endpoint(fields[2]) for fields in made}


def connector(client_port: int, server_port: int) -> int | None:
    """The id of the user who holds the client's end of a connection over 127.0.0.1."""
    ends = [(ipaddress.ip_address("127.0.0.1"), port) for port in (client_port, server_port)]
    for _try in range(3):  # the kernel may skip a line while other connections come and go
        for fields in _sockets(_tcp("self"), "01"):
            if fields[1].endswith(f":{client_port:04X}") and list(map(_endpoint, fields[1:3])) == ends:
                return int(fields[7])
    return None


def _tcp(pid: int | str) -> list[str]:
    return (read(f"/proc/{pid}/net/tcp") + read(f"/proc/{pid}/net/tcp6")).splitlines()


def _sockets(table: list[str], state: str) -> list[list[str]]:
    return [fields for line in table if f" {state} " in line and (fields := line.split())[3] == state]


def _endpoint(text: str) -> tuple[Address, int]:
    address, port = text.split(":")
    packed = b"".join(struct.pack("=I", int(address[at : at + 8], 16)) for at in range(0, len(address), 8))
    parsed = ipaddress.ip_address(packed)
    return getattr(parsed, "ipv4_mapped", None) or parsed, int(port, 16)


def unix_listener(path: str) -> int | None:
    """The pid that listens on a unix socket. The kernel tells whoever connects, from any namespace."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        probe.connect(path)
        return int(struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])
    return None


def other_network(pid: int) -> bool:
    """Whether a process is known to have a loopback that is not ours."""
    return link(f"/proc/{pid}/ns/net") not in ("", link("/proc/self/ns/net"))


def other_mounts(pid: int) -> bool:
    """Whether a process is known to see files that are not ours."""
    return link(f"/proc/{pid}/ns/mnt") not in ("", link("/proc/self/ns/mnt"))


def descriptors(pid: int) -> set[str]:
    """What they are open on."""
    return {link(f"/proc/{pid}/fd/{fd}") for fd in names(f"/proc/{pid}/fd")} - {""}


def own_addresses() -> set[Address]:
    found = (each for interface in psutil.net_if_addrs().values() for each in interface)
    families = (socket.AF_INET, socket.AF_INET6)
    return {ipaddress.ip_address(each.address.partition("%")[0]) for each in found if each.family in families}


def among(addresses: set[Address], own: set[Address]) -> set[Address]:
    """Those of the addresses that lead to this host."""
    return {each for each in addresses if each in own or each.is_loopback or each.is_unspecified}


def socket_owners(inodes: set[int], table: Table) -> dict[int, Process]:
    """The oldest process that holds each socket, since forked workers hold their parent's."""
    wanted = {f"socket:[{inode}]": inode for inode in inodes}
    owners = {}
    for each in sorted(table.processes.values(), key=lambda each: (each.born, each.pid)):
        if not wanted:
            break
        for fd in names(f"/proc/{each.pid}/fd"):
            if inode := wanted.pop(link(f"/proc/{each.pid}/fd/{fd}"), None):
                owners[inode] = each
    return owners


def environment(pid: int) -> dict[str, str]:
    return {
        name: value for name, _, value in (pair.partition("=") for pair in read(f"/proc/{pid}/environ").split("\0"))
    }


def status(pid: int, name: str) -> str:
    return read(f"/proc/{pid}/status").partition(f"\n{name}:")[2].partition("\n")[0].strip()


def inner_pid(pid: int) -> int:
    """A process's pid in its own PID namespace."""
    line = status(pid, "NSpid")
    return int(line.split()[-1]) if line else pid


def fd_limit(pid: int) -> int | None:
    soft = read(f"/proc/{pid}/limits").partition("Max open files")[2].split()[:1]
    return int(soft[0]) if soft and soft[0].isdigit() else None


def root(pid: int) -> str:
    """What goes before a path that a process names: nothing, unless it is in a container."""
    return f"/proc/{pid}/root" if inner_pid(pid) != pid or other_mounts(pid) else ""


def reach(pid: int, path: str) -> str:
    """How we reach what a process calls `path`: by that name, or through its root if it is in a container."""
    inside = f"/proc/{pid}/root{path}"
    with contextlib.suppress(OSError):
        if Path(inside).samefile(path):
            return path
    return inside if other_mounts(pid) else path
