"""boundlib.copy, locally and against the package's own `boundlib serve`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import boundlib


def command(config, *words):
    return [sys.executable, "-m", "boundlib", *words, "--config", str(config)]


@pytest.fixture
def config(tmp_path):
    """The configuration of a client paired with the peer "far", whose share "box" is box/."""
    server, client = tmp_path / "server/mover.toml", tmp_path / "client/mover.toml"
    (tmp_path / "box").mkdir()
    serve = command(server, "serve", "--listen", "127.0.0.1:0")
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as serving:
        try:
            address = serving.stdout.readline().split()[-1]
            rights = ["--write", f"box={tmp_path / 'box'}", "--read", "box"]
            invite = command(server, "peer", "invite", "near", "--address", address, *rights)
            invitation = subprocess.check_output(invite, text=True).split("'")[1]
            subprocess.check_output(command(client, "peer", "join", "far", invitation))
            yield client
        finally:
            serving.terminate()
    assert serving.returncode == 0


def test_a_live_library_goes_to_a_peer_and_a_member_comes_back(tmp_path, config):
    source, far = tmp_path / "sales.blib", "boundlib://far/box/sales.blib"
    with boundlib.open(source, "x") as lib:
        lib["orders"] = {"id": list(range(50_000))}
        lib["other"] = {"id": [1]}
        first = boundlib.copy(source, far, config=config)
        lib["orders"].update([7], {"id": -1})
        repeat = boundlib.copy(source, far, config=config, compression="lz4")
    assert (first["route"], first["copied"]) == ("tls", 1)
    assert repeat["network_bytes"] < first["network_bytes"] / 10

    boundlib.copy(far, tmp_path / "back.blib", members="orders", config=config)
    with boundlib.open(tmp_path / "back.blib") as back:
        assert (list(back), back["orders"][7]) == (["orders"], {"id": -1})

    with boundlib.open(tmp_path / "box/sales.blib", "a") as copy:
        del copy["other"]
    with pytest.raises(boundlib.DivergedError, match="replace=True"):
        boundlib.copy(source, far, config=config)
    with pytest.raises(PermissionError, match="leaves its share"):
        boundlib.copy(source, "boundlib://far/box/../x", config=config)


def test_paths_are_local_and_errors_are_pythons_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("10:30").write_text("a")
    Path("d").mkdir()
    os.mkfifo("d/pipe")
    with pytest.warns(UserWarning, match="d/pipe: left out"):
        assert boundlib.copy([Path("10:30"), "d"], "out/")["copied"] == 1
    assert Path("out/10:30").read_text() == "a"

    Path("10:30").write_text("bb")
    with pytest.raises(FileExistsError):
        boundlib.copy(Path("10:30"), "out/")
    with pytest.raises(FileNotFoundError):
        boundlib.copy("absent", "out/")
    with pytest.raises(TypeError):
        boundlib.copy(7, "out/")
    for wrong in {"streams": -1}, {"streams": 99}, {"compression": "gzip"}, {"members": []}:
        with pytest.raises(boundlib.InvalidError):
            boundlib.copy("d", "out/", **wrong)
    with pytest.raises(boundlib.TransferError, match="ssh ended"):
        boundlib.copy("d", "host:", ssh="false")


def test_ctrl_c_stops_a_copy_and_the_same_call_resumes_it(tmp_path):
    source, copy = tmp_path / "a", tmp_path / "b"
    source.write_bytes(os.urandom(24 << 20))

    def interrupt(done, total):
        if done >= 4 << 20:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        boundlib.copy(source, copy, limit="10MiB", progress=interrupt)
    assert not copy.exists()
    assert boundlib.copy(source, copy)["resumed_bytes"] > 0
    assert copy.read_bytes() == source.read_bytes()
