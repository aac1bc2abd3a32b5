"""Libraries in several files."""

import errno
import pickle

import numpy as np
import pyarrow as pa
import pytest

import boundlib

NOISE = pa.table({"v": np.random.default_rng(0).random(400_000)})


def test_a_striped_library_opens_by_its_first_path(tmp_path):
    with boundlib.open(tmp_path / "a", "x", volumes=[tmp_path / "b", tmp_path]) as lib:
        lib["t"] = NOISE
        assert all(volume["write_blocks"] > 200 for volume in lib.stats()["io"]["volumes"])
    lib = boundlib.open(tmp_path / "a")
    assert [volume["path"] for volume in lib.info()["volumes"]] == [
        str(tmp_path / n) for n in ("a", "b", "a.2")
    ]
    assert lib["t"].to_arrow() == NOISE

    (tmp_path / "b").rename(tmp_path / "moved")
    with pytest.raises(boundlib.Error, match='b", is missing'):
        boundlib.open(tmp_path / "a", "a")
    found = boundlib.open(tmp_path / "a", volumes=tmp_path / "moved")
    assert pickle.loads(pickle.dumps(found["t"])).to_arrow() == NOISE


def test_a_full_library_rolls_back_and_extends(tmp_path):
    with boundlib.open(tmp_path / "a", "x", max_size="2MiB", allocate="1MiB") as lib:
        with pytest.raises(OSError, match="capped") as caught:
            lib["t"] = NOISE
        assert caught.value.errno == errno.ENOSPC
        lib.add_volume(tmp_path / "b", max_size="1GiB")
        lib["t"] = NOISE
        lib.copy_to(tmp_path / "one")
    assert (tmp_path / "a").stat().st_size == 2 << 20
    assert boundlib.open(tmp_path / "one")["t"].to_arrow() == NOISE
    with pytest.raises(boundlib.Error, match="other size caps"):
        boundlib.open(tmp_path / "a", "a", max_size="5MiB")
