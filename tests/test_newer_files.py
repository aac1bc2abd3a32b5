"""Files from a later release, made by editing the fields that docs/format.md describes."""

import struct

import pytest
from xxhash import xxh3_64_intdigest

import boundlib

BLOCK = 4096
VERSION, READ_FEATURES, WRITE_FEATURES = 16, 40, 48


def checksum(data):
    return struct.pack("<Q", xxh3_64_intdigest(bytes(data)))


@pytest.fixture
def data(path):
    with boundlib.open(path, "x") as lib:
        lib["newer"] = {"id": [1]}
        lib["older"] = {"id": [2]}
    return bytearray(path.read_bytes())


def set_in_roots(data, offset, value):
    for root in (0, BLOCK):
        data[root + offset : root + offset + len(value)] = value
        (body,) = struct.unpack_from("<I", data, root + 20)
        data[root + 8 : root + 16] = checksum(data[root + 16 : root + 24 + body])


def set_member_feature(data, which):
    """Sets a bit of the first member's features, 0 to read or 1 to write, in a catalog of one leaf."""
    head = b"C\x00\x02\x05newer"
    start = data.index(head)
    end = next(end for end in range(start, start + BLOCK) if checksum(data[start:end]) in data[:BLOCK])
    in_root = data.index(checksum(data[start:end]))
    data[start + len(head) + 1 + which] = 0x40
    set_in_roots(data, in_root, checksum(data[start:end]))


@pytest.mark.parametrize("mode", ["r", "a", "w"])
@pytest.mark.parametrize(("offset", "message"), [(VERSION, "format.* 2"), (READ_FEATURES, "feature")])
def test_a_newer_version_or_read_feature_is_refused(path, data, mode, offset, message):
    set_in_roots(data, offset, b"\x02")
    path.write_bytes(data)
    with pytest.raises(boundlib.FormatError, match=f"test.blib.*{message}"):
        boundlib.open(path, mode)
    assert path.read_bytes() == data


def test_an_unknown_write_feature_allows_only_reading(path, data):
    set_in_roots(data, WRITE_FEATURES + 7, b"\x40")
    path.write_bytes(data)
    with pytest.raises(boundlib.FormatError, match="test.blib.*feature"):
        boundlib.open(path, "a")
    with boundlib.open(path) as lib:
        assert lib["newer"][0] == {"id": 1}
    assert path.read_bytes() == data


def test_a_members_unknown_read_feature_leaves_the_others_readable(path, data):
    set_member_feature(data, 0)
    path.write_bytes(data)
    with boundlib.open(path) as lib:
        with pytest.raises(boundlib.FormatError, match="newer.*feature"):
            lib["newer"]
        assert lib["older"][0] == {"id": 2}


def test_a_members_unknown_write_feature_keeps_it_from_change(path, data):
    set_member_feature(data, 1)
    path.write_bytes(data)
    with boundlib.open(path, "a") as lib:
        for change in (lambda: lib.append("newer", [{"id": 3}]), lambda: lib.remove("newer")):
            with pytest.raises(boundlib.FormatError, match="newer.*feature"):
                change()
        lib.append("older", [{"id": 3}])
        assert list(lib["newer"]) == [{"id": 1}] and len(lib["older"]) == 2
