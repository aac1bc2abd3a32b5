import pytest

import boundlib


def test_verify_lists_damage_and_salvage_keeps_the_rest(tmp_path):
    path = tmp_path / "s.blib"
    texts = [f"row {n:06} " * 10 for n in range(1000)]
    with boundlib.open(path, "x") as lib:
        lib.write("t", {"text": texts}, compression="none")
        assert lib.verify()["ok"]
    data = bytearray(path.read_bytes())
    data[data.index(b"row 000500")] ^= 1
    path.write_bytes(data)

    with boundlib.open(path) as lib:
        with pytest.raises(boundlib.CorruptError, match='member "t", rows'):
            lib["t"][500]
        (problem,) = lib.verify()["problems"]
    start, end = problem["rows"]["start"], problem["rows"]["end"]
    assert problem["member"] == "t"
    assert start <= 500 < end

    assert boundlib.salvage(path, tmp_path / "new.blib")["lost"] == [problem]
    with boundlib.open(tmp_path / "new.blib") as lib:
        assert lib["t"].to_arrow()["text"].to_pylist() == texts[:start] + texts[end:]
