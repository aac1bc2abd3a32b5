"""Servers on loopback for the mover and its peers, each with keys of its own."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

BOUNDLIB = shlex.split(os.environ.get("BOUNDLIB_COMMAND", "")) or [sys.executable, "-m", "boundlib"]
SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
CIPHER = "aes128-gcm@openssh.com"
"""The cheapest that OpenSSH has on this kind of processor, and the one that the mover uses."""


def output(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Hosts(ExitStack):
    """Starts each server when its port is first asked for. All of them write into `inbox`."""

    def __init__(self, root: Path, shared: Path) -> None:
        super().__init__()
        self.root = root
        self.shared = shared
        self.inbox = root / "inbox"
        self.inbox.mkdir()
        self.server_pid = 0

    def _start(self, port: int, *command: object) -> int:
        log = self.enter_context((self.root / f"{port}.log").open("w+"))
        words = [str(word) for word in command]
        server = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.callback(server.wait)
        self.callback(server.terminate)
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return server.pid
            time.sleep(0.02)
        raise RuntimeError(f"{words[0]} did not start: {Path(log.name).read_text()}")

    def _key(self, host: str) -> str:
        return output(*BOUNDLIB, "peer", "id", "--config", self.root / host / "mover.toml")

    @cached_property
    def mover_port(self) -> int:
        port, config = free_port(), self.root / "server" / "mover.toml"
        self._key("server")
        share = f'path = "{self.inbox}"\nwrite = ["client"]\nunencrypted = true\nshared_storage'
        config.write_text(
            f'listen = "127.0.0.1:{port}"\npeers.client.key = "{self._key("client")}"\n'
            f'[shares.inbox]\n{share} = "{self.shared}"\n'
        )
        self.server_pid = self._start(port, *BOUNDLIB, "serve", "--config", config)
        return port

    def copy(self, port: int | None = None) -> list[object]:
        """The start of a `boundlib copy` that finds the peer `server` at this port."""
        port = port or self.mover_port
        config = self.root / "client" / f"{port}.toml"
        key = self._key("server")
        config.write_text(f'[peers.server]\nkey = "{key}"\naddress = "127.0.0.1:{port}"\n')
        return [*BOUNDLIB, "copy", "--json", "--config", config]

    @cached_property
    def ssh_port(self) -> int:
        port = free_port()
        for name in "host_key", "user_key":
            output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.root / name)
        (self.root / "known_hosts").write_text(f"bench {(self.root / 'host_key.pub').read_text()}")
        (self.root / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {self.root}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {self.root}/user_key.pub\nStrictModes no\nCiphers {CIPHER}\n"
            "AuthenticationMethods publickey\nSubsystem sftp internal-sftp\n"
            f"SetEnv PYTHONPATH={os.environ.get('PYTHONPATH', '')} HOME={self.root}\n"
        )
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self._start(port, SSHD, "-D", "-e", "-f", self.root / "sshd_config")
        return port

    def ssh_config(self, port: int | None = None) -> Path:
        """A client configuration in which the host `bench` is at this port."""
        port = port or self.ssh_port
        path = self.root / f"ssh_config-{port}"
        path.write_text(
            f"Host bench\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\n"
            f"IdentityFile {self.root}/user_key\nIdentitiesOnly yes\nBatchMode yes\n"
            f"HostKeyAlias bench\nUserKnownHostsFile {self.root}/known_hosts\n"
        )
        return path

    @cached_property
    def rsync_port(self) -> int:
        port, config = free_port(), self.root / "rsyncd.conf"
        secrets = self.root / "rsync.secrets"
        password = os.urandom(16).hex()
        for path, text in (secrets, f"bench:{password}"), (self.root / "rsync.password", password):
            path.touch(0o600)
            path.write_text(text + "\n")
        owner = "uid = 0\ngid = 0\n" if os.geteuid() == 0 else ""
        config.write_text(
            f"use chroot = no\n{owner}[inbox]\npath = {self.inbox}\nread only = no\n"
            f"auth users = bench\nsecrets file = {secrets}\n"
        )
        options = ["--no-detach", "--address=127.0.0.1", f"--port={port}", f"--config={config}"]
        self._start(port, "rsync", "--daemon", *options)
        return port
