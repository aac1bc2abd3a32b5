"""Keys and indexes."""

import datetime as dt
import json
import signal
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import boundlib

DAY = dt.date(2026, 1, 5)
MOMENT = dt.datetime(2026, 1, 5, 9, 30, tzinfo=dt.timezone.utc)
# Two keys that the table has, one that it lacks, and the second as it is typed in a shell.
KINDS = {
    "int8": (pa.int8(), [5, -128, 0], "-128"),
    "uint64": (pa.uint64(), [1, 2**64 - 1, 2**63], str(2**64 - 1)),
    "float32": (pa.float32(), [-2.5, 0.1, 0.2], "0.1"),
    "text": (pa.string(), ["", 'é,"', "e"], 'é,"'),
    "category": (pa.dictionary(pa.int8(), pa.string()), ["b", "a", "c"], "a"),
    "binary": (pa.binary(), [b"\0", b"\0\xff", b""], "00ff"),
    "decimal": (pa.decimal128(9, 2), [Decimal("-1.50"), Decimal("504.77"), Decimal("1.50")], "504.77"),
    "date": (pa.date32(), [dt.date(1, 1, 1), dt.date.max, DAY], "9999-12-31"),
    "timestamp": (
        pa.timestamp("ms", "UTC"),
        [MOMENT.replace(year=1960), MOMENT, MOMENT.replace(second=1)],
        "2026-01-05T09:30:00Z",
    ),
    "uuid": (pa.uuid(), [uuid.UUID(int=n) for n in (1, 2**127, 3)], str(uuid.UUID(int=2**127))),
}


@pytest.fixture
def policies(lib):
    rows = {"id": [30, 10, 20], "state": ["NY", "NJ", "NY"], "premium": [3.0, 1.0, 2.0]}
    return lib.write("policies", rows, key="id")


def command(capfd, *arguments):
    # The command takes over these signals, with which a later test of Ctrl-C would end the process.
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    status = boundlib._native.run_command(["boundlib", *map(str, arguments)])
    for number, handler in handlers.items():
        signal.signal(number, handler)
    return status, *capfd.readouterr()


@pytest.mark.parametrize(("kind", "keys", "typed"), KINDS.values(), ids=KINDS)
def test_every_kind_of_key(lib, capfd, kind, keys, typed):
    first, second, absent = keys
    schema = pa.schema({"k": kind, "n": pa.int64()})
    table = lib.write("t", {"k": [first, second], "n": [0, 1]}, schema=schema, key="k")
    assert table.get(second) == table[1]
    assert table.get(absent) is None
    assert table.get_many([second, absent, first], missing="null")["n"].to_pylist() == [1, None, 0]
    with pytest.raises(boundlib.DuplicateKeyError):
        table.append({"k": [absent, second], "n": [2, 3]})
    assert command(capfd, "get", lib.path, "t", typed, "--columns=n", "--json") == (0, '{"n":1}\n', "")
    assert lib.verify()["ok"]


def test_get(policies):
    assert policies.get(10) == {"id": 10, "state": "NJ", "premium": 1.0}
    assert policies.get(np.int32(20), "state") == policies.get(20.0, ["state"]) == {"state": "NY"}
    assert policies.get(2**63) is policies.get(None) is None
    assert policies.get("NJ", by="state")["id"] == 10
    with pytest.raises(boundlib.DuplicateKeyError, match="get_many"):
        policies.get("NY", by="state")
    for other_kind in ("10", True, DAY):
        with pytest.raises(boundlib.SchemaError, match='"id"'):
            policies.get(other_kind)
    with pytest.raises(boundlib.NoColumnError):
        policies.get(11, ["absent"])


@pytest.mark.parametrize("form", [list, iter, np.array, pa.array, pd.Series, lambda ids: {"id": ids}])
def test_get_many_keeps_the_order_asked(policies, form):
    assert policies.get_many(form([20, 30, 20]))["premium"].to_pylist() == [2, 3, 2]


def test_keys_that_are_missing(policies):
    with pytest.raises(KeyError, match='"id" = 11'):
        policies.get_many([10, 11])
    assert policies.get_many([11, 10], "id", missing="ignore").to_pydict() == {"id": [10]}
    assert policies.get_many([]).schema == policies.schema


def test_a_key_of_several_columns(lib):
    rows = {"ticker": ["A", "A", "B"], "day": [DAY, dt.date.max, DAY], "price": [1, 2, 3]}
    prices = lib.write("prices", rows, key=["ticker", "day"])
    assert prices.get(("B", DAY))["price"] == 3
    assert prices.get_many([("A", dt.date.max), ("A", DAY)])["price"].to_pylist() == [2, 1]
    assert prices.get_many(["A"], by="ticker")["price"].to_pylist() == [1, 2]
    with pytest.raises(ValueError, match="ticker"):
        prices.get("A")
    with pytest.raises(boundlib.DuplicateKeyError, match=r'"prices".*"ticker" = "B", "day" = 2026-01-05'):
        prices.append([{"ticker": "B", "day": DAY, "price": 4}])


def test_indexes_come_and_go(orders):
    steps = []
    with pytest.raises(boundlib.InvalidError, match="no key"):
        orders.get(1)
    orders.create_index("note")
    orders.create_index("id", unique=True, progress=lambda *step: steps.append(step))
    assert steps == sorted(steps)
    assert steps[-1] == (10, 10)
    assert [(each["columns"], each["unique"]) for each in orders.indexes] == [
        (["note"], False),
        (["id"], True),
    ]
    assert orders.key == ["id"]
    orders.drop_index("id")
    assert orders.key is None
    assert orders.get("c", by="note")["id"] == 2


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """The same rows with indexes and without, after some deletes."""
    random, count = np.random.default_rng(5), 20_000
    ids = random.permutation(count)
    rows = {
        "id": ids,
        "name": [f"n{n:05}" for n in ids * 7 % count],
        "shop": pa.array([f"s{n}" for n in random.integers(900, size=count)]).dictionary_encode(),
        "day": pa.array(random.integers(60, size=count, dtype=np.int32), mask=ids % 9 == 0).cast(pa.date32()),
        "score": np.where(ids < 3, [-0.0, np.nan] * (count // 2), random.normal(size=count)),
        "rising": np.cumsum(random.integers(1000, size=count)),
    }
    with boundlib.open(tmp_path_factory.mktemp("twins") / "l.blib", "x") as lib:
        indexed, plain = lib.write("indexed", rows, key="id"), lib.write("plain", rows)
        for columns in ("name", ["shop", "day"], "score", "rising"):
            indexed.create_index(columns)
        for table in (indexed, plain):
            table.delete(slice(5, None, 400))
        yield indexed, plain


@pytest.mark.parametrize(
    ("where", "index"),
    [
        ("id = 77", ["id"]),
        ("id in (5, 19999, -1) and score > -1", ["id"]),
        ("id > 19990 or id < 4", ["id"]),
        ("id >= 100", None),
        ("id = 5 or name = 'n00009'", None),
        ("name like 'n0123%'", ["name"]),
        ("name > 'n00010' and name <= 'n00020'", ["name"]),
        ("shop = 's17'", ["shop", "day"]),
        ("shop in ('s1', 's2') and day < date '1970-01-20'", ["shop", "day"]),
        ("shop = 's17' and day is null", ["shop", "day"]),
        ("day = date '1970-01-20'", None),
        ("score = 0 or score > 3.5", ["score"]),
        ("rising between 5000000 and 5009000", ["rising"]),
    ],
)
def test_a_filter_uses_an_index_where_that_is_cheaper(twins, where, index):
    indexed, plain = twins
    assert indexed.explain(where=where)["index"] == index
    assert indexed.where(where).tolist() == plain.where(where).tolist() != []
    assert len(indexed.scan(where=where, start=9000).read_all()) == sum(plain.where(where) >= 9000)


def test_upsert(policies):
    changes = pd.DataFrame({"id": [40, 10], "state": ["CT", "PA"], "premium": [4.0, 1.5]})
    assert policies.upsert(changes) == {"updated": 1, "appended": 1, "ignored": 0}
    assert policies.upsert({"id": 30, "premium": 0})["updated"] == 1
    after = {"id": [30, 10, 20, 40], "state": ["NY", "PA", "NY", "CT"], "premium": [0, 1.5, 2, 4]}
    with pytest.raises(boundlib.SchemaError, match="state"):
        policies.upsert({"id": [20, 50], "premium": 9})
    with pytest.raises(boundlib.DuplicateKeyError, match="repeated in the data"):
        policies.upsert(iter([changes, changes]))
    assert policies.to_arrow().to_pydict() == after


def test_whole_rows_that_change_in_one_column(lib):
    rows = pa.table({"id": range(5000), "zero": [0.0] * 5000, **{name: range(5000) for name in "abcde"}})
    table = lib.write("t", rows, key="id")
    changes = rows.take([4000, 7, 8]).set_column(1, "zero", [[-0.0, 0.0, 0.0]])
    table.upsert(changes)
    table.upsert(rows.slice(10, 500))
    assert table.to_arrow().drop(["zero"]) == rows.drop(["zero"])
    assert np.flatnonzero(np.signbit(table["zero"].to_numpy())).tolist() == [4000]


def test_decimals_are_set_exactly_or_refused(lib):
    amounts = [Decimal(n) / 100 for n in (-1, 0, 10**22, *range(-500, 500))]
    rows = {"id": range(len(amounts)), "amount": pa.array(amounts, pa.decimal128(24, 2))}
    table = lib.write("t", rows, key="id")
    assert [table.get(n)["amount"] for n in range(5)] == amounts[:5]
    table.update_by("id", {"id": 1, "amount": Decimal("-12.5")})
    for lossy in ("0.001", "1E+22", "NaN"):
        with pytest.raises(boundlib.SchemaError):
            table.update_by("id", {"id": 1, "amount": Decimal(lossy)})
    assert str(table.get(1)["amount"]) == "-12.50"


def test_a_key_follows_a_cast(policies):
    policies.cast_columns({"id": pa.decimal128(12, 2)})
    policies.append([{"id": Decimal("10.5"), "state": "CT", "premium": 0.0, "new": 1}], evolve=True)
    assert policies.get_many([Decimal("10.5"), Decimal(10)])["state"].to_pylist() == ["CT", "NJ"]
    assert policies.library.verify()["ok"]


def test_columns_that_have_no_type_yet(lib):
    table = lib.write("t", {"id": [], "mail": []}, key="id")
    table.create_index("mail")
    table.upsert([{"id": "a", "mail": None}])
    assert table.get("x", by="mail") is None
    table.upsert([{"id": "a", "mail": "x"}])
    assert table.get("x", by="mail") == table.get("a") == {"id": "a", "mail": "x"}


def test_a_frames_index_as_the_key(lib):
    frame = pd.DataFrame({"id": ["b", "a"], "n": [1, 2]}).set_index("id")
    table = lib.write("t", frame, key="id")
    table.upsert(pd.DataFrame({"id": ["c", "b"], "n": [3, 4]}).set_index("id"))
    assert table.to_pandas()["n"].to_dict() == {"b": 4, "a": 2, "c": 3}


@pytest.mark.parametrize("is_indexed", [False, True])
def test_update_by_refuses_a_value_that_several_rows_have(policies, is_indexed):
    if is_indexed:
        policies.create_index("state")
    with pytest.raises(boundlib.DuplicateKeyError, match='2 rows have "state" = "NY"'):
        policies.update_by("state", {"state": ["NJ", "NY"], "premium": 0})
    assert policies.update_by("state", {"state": "NJ", "premium": 0})["updated"] == 1
    assert policies["premium"].to_pylist() == [3, 0, 2]


def test_a_key_survives_copies_and_is_salvaged(lib, policies, tmp_path):
    boundlib.copy(lib.path, tmp_path / "copy.blib")
    policies.create_index("state")
    policies.delete([0])
    assert lib.write("twin", policies).get(20)["premium"] == 2
    boundlib.copy(lib.path, tmp_path / "copy.blib")
    assert boundlib.salvage(lib.path, tmp_path / "saved.blib")["lost"] == []
    for name in ("copy.blib", "saved.blib"):
        with boundlib.open(tmp_path / name) as other:
            assert other["policies"].get_many([20, 30], missing="ignore")["premium"].to_pylist() == [2]
            assert other.verify()["ok"]


@pytest.mark.parametrize("repair", ["compact", "salvage"])
def test_a_damaged_index_loses_nothing(tmp_path, repair):
    path, keys = tmp_path / "l.blib", [f"policy {n * 7919 % 3000:04}" for n in range(3000)]
    with boundlib.open(path, "x") as lib:
        lib.write("t", {"k": keys}, key="k", compression="none")
    whole = path.read_bytes()
    # Only the index has a tag before the text.
    at = whole.rindex(b"\1policy ")
    path.write_bytes(whole[:at] + b"?" + whole[at + 1 :])
    with boundlib.open(path, "a") as lib:
        assert "index" in lib.verify()["problems"][0]["cause"]
        assert lib["t"].count(where=f"k = '{max(keys)}' or k = '{min(keys)}'") == 2
        with pytest.raises(boundlib.CorruptError, match="index"):
            lib["t"].get_many(keys)
        if repair == "compact":
            lib.compact()
        else:
            assert boundlib.salvage(path, path := tmp_path / "saved.blib")["intact"] == ["t"]
    with boundlib.open(path) as lib:
        assert lib["t"].get_many(keys)["k"].to_pylist() == keys
        assert lib.verify()["ok"]


def test_erasing_leaves_no_deleted_key_among_the_fences(lib):
    keys = [f"{n % 2}{'secret' if n % 2 else 'public'}{n * 7919 % 3000:04}" * 3 for n in range(3000)]
    table = lib.write("t", {"k": keys}, key="k", compression="none")
    table.delete(slice(1, None, 2))
    lib.compact(erase=True)
    assert table.get(keys[2]) == {"k": keys[2]}
    assert b"secret" not in lib.path.read_bytes()


def test_a_nightly_file_is_merged_in_one_transaction(tmp_path, capfd):
    library, master, changes = tmp_path / "l.blib", tmp_path / "master.csv", tmp_path / "changes.csv"
    master.write_text("policy,premium\n007,1.5\n010,2\n")
    changes.write_text("premium,policy\n3,10\n4,007\n")
    merge = ("import", library, changes, "--name=master", "--upsert")
    assert command(capfd, "import", library, master, "--key=policy")[0] == 0
    assert command(capfd, *merge)[:2] == (0, "master: updated 1 row, appended 1\n")
    changes.write_text("policy,premium\n11,0\n010,0\n11,0\n")
    status, _, error = command(capfd, *merge)
    assert (status, '"policy" = "11" is repeated' in error) == (1, True)
    found = command(capfd, "get", library, "master", "007", "10", "010", "--format=csv")[1]
    assert found.split() == ["policy,premium", "007,4.0", "10,3.0", "010,2.0"]
    assert command(capfd, "get", library, "master", "11")[0] == 1

    listed = json.loads(command(capfd, "index", library, "master", "premium", "--json")[1])
    assert [(each["columns"], each["kind"]) for each in listed] == [
        (["policy"], "key"),
        (["premium"], "plain"),
    ]
    assert command(capfd, "index", library, "master", "policy", "--drop")[1].startswith("index on premium")


@pytest.mark.engines
def test_a_key_holds_across_partitions(lib):
    dd = pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(pd.DataFrame({"id": [1, 2, 3, 1]}), npartitions=2)
    with pytest.raises(boundlib.DuplicateKeyError):
        lib.write("t", frame, key="id")
    assert lib.write("t", frame.partitions[1], key="id").get(3) == {"id": 3}
