"""Moving a real table, random bytes and a changed library over loopback, beside scp and rsync.

The peers are left out where they aren't installed. BOUNDLIB_COMMAND picks the boundlib to run.
"""

import filecmp
import json
import os
import resource
import shlex
import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

import boundlib

from ..harness import MIB, Bench, Case, Metrics, Target, evict, expect, flush, remove
from ..real import arrow_file
from ..stores.whole import stored
from ._hosts import BOUNDLIB, SSHD, Hosts, output
from ._relay import Relay

CHANGED_ROWS = 100
ROUND_TRIP_SECONDS = 0.05
INBOX = "boundlib://server/inbox/"


def _cpu_target(operation: str, text: str, subject: str, rival: str, share: float) -> Target:
    return Target(operation, text, subject=subject, against=[rival], metric="cpu_seconds", at_most=share)


TARGETS = [
    _cpu_target(
        "table", "TLS, a real table: a tenth of scp's CPU for it in Arrow IPC", "boundlib-tls", "scp", 1 / 10
    ),
    _cpu_target("move", "TLS, random bytes: a fifth of scp's CPU", "boundlib-tls", "scp", 1 / 5),
    Target("move", "TLS: twice scp's speed", subject="boundlib-tls", against=["scp"], speedup=2),
    _cpu_target("move", "Unencrypted: a third of rsyncd's CPU", "boundlib-plain", "rsyncd", 1 / 3),
    _cpu_target("move", "Shared storage: a fifth of rsyncd's CPU", "boundlib-shared", "rsyncd", 1 / 5),
    Target("repeat", "100 changed rows: under 5 MiB sent", metric="wire_bytes", at_most=5 * MIB),
    Target("repeat", "100 changed rows: under 20 MiB read", metric="read_bytes", at_most=20 * MIB),
]


def _write_noise(path: Path, size_bytes: int) -> None:
    with path.open("wb") as file:
        for start in range(0, size_bytes, MIB):
            file.write(os.urandom(min(MIB, size_bytes - start)))


def _noise(bench: Bench, divisor: int = 1) -> Path:
    size_bytes = bench.size_bytes // divisor
    return bench.kept(f"mover-noise-{divisor}", lambda path: _write_noise(path, size_bytes))


def prepare(bench: Bench) -> None:
    for divisor in 1, 4:
        _noise(bench, divisor)


def machine_cpu_seconds() -> float:
    """Busy time of all the processors: both ends, and the kernel's own threads and interrupts."""
    fields = Path("/proc/stat").read_text().split(maxsplit=9)
    user, nice, system, _idle, _iowait, irq, softirq = map(int, fields[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def _process_field(pid: int, file: str, field: str) -> int:
    return int(Path(f"/proc/{pid}/{file}").read_text().split(f"\n{field}:")[1].split()[0])


def _same_table(source: Path, copy: Path) -> bool:
    with boundlib.open(source) as ours, boundlib.open(copy) as theirs:
        return bool(ours["t"].to_arrow().equals(theirs["t"].to_arrow()))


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


def _table(bench: Bench, hosts: Hosts) -> None:
    library, arrow = stored(bench, "lineitem", "boundlib"), arrow_file(bench, "lineitem")
    cases = {"boundlib-tls": _moving(hosts, library, [*hosts.copy(), library, INBOX])}
    if SSHD:
        scp = ["scp", "-q", "-F", hosts.ssh_config()]
        for name, source in {"scp": arrow, "scp-library": library}.items():
            cases[name] = _moving(hosts, source, [*scp, source, f"bench:{hosts.inbox}/"])
    note = "CPU of the whole machine. scp moves the table as an Arrow IPC file, and the others as a library."
    bench.compare("table", cases, table="lineitem", note=note)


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
        "boundlib-shared": mover("--shared", hosts.shared),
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

    def case(name: str) -> Case:
        return _moving(hosts, source, commands[name]())

    cases = {name: partial(case, name) for name in commands}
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


def _repeat(bench: Bench, hosts: Hosts) -> None:
    source = shutil.copyfile(stored(bench, "lineitem", "boundlib"), hosts.root / "changing.blib")
    copy, command = hosts.inbox / source.name, [*hosts.copy(), source, INBOX]
    output(*command)
    random = np.random.default_rng(0)
    rows: list[int] = []

    def change() -> None:
        with boundlib.open(source, "a") as library:
            table = library["t"]
            rows[:] = random.choice(len(table), CHANGED_ROWS, replace=False).tolist()
            table.update(rows, {"l_partkey": int(random.integers(1, 1000))})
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
            expect(ours["t"].take(rows).equals(theirs["t"].take(rows)), "the changed rows")

    note = "read_bytes is what both ends read from the disk"
    bench.compare("repeat", {"boundlib": Case(run, before=change, check=check)}, note=note)
    remove(copy)


OPERATIONS = {"table": _table, "move": _move, "delay": _delay, "repeat": _repeat}


def run(bench: Bench) -> None:
    for operation, measure in OPERATIONS.items():
        if bench.wants(operation):
            with (
                bench.guard(operation),
                bench.scratch() as scratch,
                Hosts(scratch.resolve(), bench.dir.resolve()) as hosts,
            ):
                measure(bench, hosts)
