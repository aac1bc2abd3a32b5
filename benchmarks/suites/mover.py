"""Moving a cold file and a changed library over loopback, beside scp, rsync and rclone.

The peers are left out where they aren't installed. BOUNDLIB_COMMAND picks the boundlib to run.
"""

import filecmp
import getpass
import json
import os
import resource
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from .. import data
from ..harness import MIB, Bench, Case, Metrics, Target, evict, expect, flush, remove
from ._hosts import BOUNDLIB, SSHD, Hosts, output
from ._relay import Relay

CLIENTS = 32
CHANGED_ROWS = 100
ROUND_TRIP_SECONDS = 0.05
INBOX = "boundlib://server/inbox/"


def _cpu_target(text: str, subject: str, rival: str, share: float) -> Target:
    return Target("move", text, subject=subject, against=[rival], metric="cpu_seconds", at_most=share)


TARGETS = [
    _cpu_target("TLS: a quarter of scp's CPU", "boundlib-tls", "scp", 1 / 4),
    Target("move", "TLS: twice scp's speed", subject="boundlib-tls", against=["scp"], speedup=2),
    _cpu_target("Unencrypted: a third of rsyncd's CPU", "boundlib-plain", "rsyncd", 1 / 3),
    _cpu_target("Shared storage: a fifth of rsyncd's CPU", "boundlib-shared", "rsyncd", 1 / 5),
    Target("repeat", "100 changed rows: under 5 MiB sent", metric="wire_bytes", at_most=5 * MIB),
    Target("repeat", "100 changed rows: under 20 MiB read", metric="read_bytes", at_most=20 * MIB),
    Target("cut", "Cut at 50%: under 10% sent again", metric="resent_percent", at_most=10),
]


def _write_noise(path: Path, size_bytes: int) -> None:
    with path.open("wb") as file:
        for start in range(0, size_bytes, MIB):
            file.write(os.urandom(min(MIB, size_bytes - start)))


def _write_library(path: Path, size_bytes: int) -> None:
    import boundlib

    with boundlib.open(path, "x") as library:
        library["tall"] = data.dataset("tall", size_bytes).reader()


def _noise(bench: Bench, divisor: int = 1) -> Path:
    size_bytes = bench.size_bytes // divisor
    return bench.kept(f"mover-noise-{divisor}", lambda path: _write_noise(path, size_bytes))


def _library(bench: Bench) -> Path:
    return bench.kept("mover.blib", lambda path: _write_library(path, bench.size_bytes))


def prepare(bench: Bench) -> None:
    for divisor in 1, 4, CLIENTS:
        _noise(bench, divisor)
    if bench.wants("library") or bench.wants("repeat"):
        _library(bench)


def machine_cpu_seconds() -> float:
    """Busy time of all the processors: both ends, and the kernel's own threads and interrupts."""
    fields = Path("/proc/stat").read_text().split(maxsplit=9)
    user, nice, system, _idle, _iowait, irq, softirq = map(int, fields[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def _process_field(pid: int, file: str, field: str) -> int:
    return int(Path(f"/proc/{pid}/{file}").read_text().split(f"\n{field}:")[1].split()[0])


def _same_table(source: Path, copy: Path) -> bool:
    import boundlib

    with boundlib.open(source) as ours, boundlib.open(copy) as theirs:
        return bool(ours["tall"].to_arrow().equals(theirs["tall"].to_arrow()))


def _moving(hosts: Hosts, source: Path, command: Sequence[object]) -> Case:
    """Runs `command` on a cold source, and until the copy is durable."""
    copy = hosts.inbox / source.name

    def before() -> None:
        remove(copy)
        evict(source)

    def run() -> Metrics:
        start = machine_cpu_seconds()
        output(*command)
        flush(copy)
        seconds = machine_cpu_seconds() - start
        return Metrics(cpu_seconds=seconds)

    def check(_: object) -> None:
        is_library = source.suffix == ".blib"
        is_same = _same_table(source, copy) if is_library else filecmp.cmp(source, copy, shallow=False)
        expect(is_same, "an equal copy")
        remove(copy)

    return Case(run, before=before, check=check)


def _move(bench: Bench, hosts: Hosts) -> None:
    source = _noise(bench)
    far = f"bench:{hosts.inbox}/"

    def mover(*words: object, to: str = INBOX) -> Callable[[], list[object]]:
        return lambda: [*hosts.copy(), *words, source, to]

    def ssh() -> str:
        return f"ssh -F {hosts.ssh_config()}"

    commands: dict[str, Callable[[], list[object]]] = {
        "boundlib-tls": mover(),
        "boundlib-plain": mover("--unencrypted"),
        "boundlib-splice": mover("--unencrypted", "--access", "cached"),
        "boundlib-shared": mover("--shared", hosts.shared),
        "boundlib-staged": mover("--shared", hosts.staging, to="boundlib://server/staged/"),
    }
    if shutil.which("rsync"):
        commands["rsyncd"] = lambda: [
            *["rsync", f"--password-file={hosts.root}/rsync.password", source],
            f"rsync://bench@127.0.0.1:{hosts.rsync_port}/inbox/",
        ]
    if SSHD:
        remote = shlex.join(BOUNDLIB)
        commands["boundlib-ssh"] = lambda: mover("--ssh", ssh(), "--remote-command", remote, to=far)()
        commands["scp"] = lambda: ["scp", "-q", "-F", hosts.ssh_config(), source, far]
    if SSHD and shutil.which("rsync"):
        commands["rsync-ssh"] = lambda: ["rsync", "-e", ssh(), source, far]
    if SSHD and shutil.which("rclone"):
        commands["rclone-sftp"] = lambda: [
            *["rclone", "copy", "--config=/dev/null", "--sftp-disable-hashcheck"],
            *["--sftp-host=127.0.0.1", f"--sftp-port={hosts.ssh_port}"],
            *[f"--sftp-user={getpass.getuser()}", f"--sftp-key-file={hosts.root}/user_key"],
            *[source, f":sftp:{hosts.inbox}"],
        ]
    cases = {
        name: _moving(hosts, source, command())
        for name, command in commands.items()
        if bench.wants(contender=name)
    }
    bench.compare("move", cases, size_bytes=bench.size_bytes, note="CPU of the whole machine")


def _delay(bench: Bench, hosts: Hosts) -> None:
    source = _noise(bench, 4)
    relay = hosts.enter_context(closing(Relay(hosts.mover_port, round_trip=ROUND_TRIP_SECONDS)))
    cases = {"boundlib": _moving(hosts, source, [*hosts.copy(relay.port), source, INBOX])}
    if SSHD:
        relay = hosts.enter_context(closing(Relay(hosts.ssh_port, round_trip=ROUND_TRIP_SECONDS)))
        scp = ["scp", "-q", "-F", hosts.ssh_config(relay.port), source, f"bench:{hosts.inbox}/"]
        cases["scp"] = _moving(hosts, source, scp)
    note = "a simulated 50 ms round trip; the CPU includes the relay's"
    bench.compare("delay", cases, size_bytes=source.stat().st_size, note=note)


def _cut(bench: Bench, hosts: Hosts) -> None:
    source = _noise(bench)
    relay = hosts.enter_context(closing(Relay(hosts.mover_port)))
    moving = _moving(hosts, source, [*hosts.copy(relay.port), source, INBOX])

    def run() -> Metrics:
        relay.bytes, relay.cut_after = 0, bench.size_bytes // 2
        moving.run()
        expect(relay.cut_after is None, "a cut")
        return Metrics(resent_percent=100 * (relay.bytes / bench.size_bytes - 1))

    bench.compare("cut", {"boundlib": Case(run, before=moving.before, check=moving.check)})


def _crowd(bench: Bench, hosts: Hosts) -> None:
    source = _noise(bench, CLIENTS)
    command = [str(word) for word in [*hosts.copy(), source]]
    crowd = hosts.inbox / "crowd"

    def run() -> Metrics:
        start = machine_cpu_seconds()
        clients = [
            subprocess.Popen([*command, f"{INBOX}crowd/{number}/"], stdout=subprocess.DEVNULL)
            for number in range(CLIENTS)
        ]
        statuses = [client.wait() for client in clients]
        expect(not any(statuses), "every client to succeed")
        peak = _process_field(hosts.server_pid, "status", "VmHWM") * 1024
        return Metrics(cpu_seconds=machine_cpu_seconds() - start, server_peak_bytes=peak)

    def check(_: object) -> None:
        copies = [crowd / str(number) / source.name for number in range(CLIENTS)]
        expect(all(filecmp.cmp(source, copy, shallow=False) for copy in copies), "equal copies")
        remove(crowd)

    bench.compare("crowd", {"boundlib": Case(run, check=check)}, size_bytes=bench.size_bytes)


def _first_library_copy(bench: Bench, hosts: Hosts) -> None:
    source = _library(bench)
    case = _moving(hosts, source, [*hosts.copy(), source, INBOX])
    bench.compare("library", {"boundlib": case}, size_bytes=source.stat().st_size)


def _repeat(bench: Bench, hosts: Hosts) -> None:
    import numpy as np

    import boundlib

    source = _library(bench)
    copy, command = hosts.inbox / source.name, [*hosts.copy(), source, INBOX]
    output(*command)
    random = np.random.default_rng()
    rows: list[int] = []

    def change() -> None:
        with boundlib.open(source, "a") as library:
            table = library["tall"]
            rows[:] = random.choice(len(table), CHANGED_ROWS, replace=False).tolist()
            table.update(rows, {table.schema.names[-1]: random.random()})
        evict(source)
        evict(copy)

    def run() -> Metrics:
        def read_bytes() -> int:
            client = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * 512
            return client + _process_field(hosts.server_pid, "io", "read_bytes")

        start, cpu = read_bytes(), machine_cpu_seconds()
        report = json.loads(output(*command))
        return Metrics(
            cpu_seconds=machine_cpu_seconds() - cpu,
            wire_bytes=report["network_bytes"],
            read_bytes=read_bytes() - start,
        )

    def check(_: object) -> None:
        with boundlib.open(source) as ours, boundlib.open(copy) as theirs:
            expect(ours["tall"].take(rows).equals(theirs["tall"].take(rows)), "the changed rows")

    note = "read_bytes is what both ends read from the disk"
    bench.compare("repeat", {"boundlib": Case(run, before=change, check=check)}, note=note)
    remove(copy)


OPERATIONS = {
    "move": _move,
    "delay": _delay,
    "cut": _cut,
    "crowd": _crowd,
    "library": _first_library_copy,
    "repeat": _repeat,
}


def run(bench: Bench) -> None:
    for operation, measure in OPERATIONS.items():
        if bench.wants(operation):
            with bench.scratch() as scratch, Hosts(scratch.resolve(), bench.dir.resolve()) as hosts:
                measure(bench, hosts)
