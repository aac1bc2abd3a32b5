import pickle

import numpy as np
import pyarrow as pa
import pytest

import boundlib
from support import run_python

pytestmark = pytest.mark.engines

ROWS = 600
RELABEL = """
import boundlib, sys
with boundlib.open(sys.argv[1], "a") as lib:
    for label in range(1, 6):
        lib["samples"].update(slice(None), {"label": label})
        lib.compact()
"""


@pytest.fixture(scope="module")
def torch():
    import torch

    import boundlib.torch  # noqa: F401

    return torch


@pytest.fixture
def samples(path):
    numbers = np.arange(ROWS)
    with boundlib.open(path, "x") as lib:
        lib["samples"] = {
            "id": numbers,
            "embedding": np.repeat(numbers, 64).reshape(ROWS, 64).astype(np.float32),
            "image": np.zeros((ROWS, 2, 3), np.uint8),
            "name": [f"sample {number}" for number in numbers],
            "label": np.zeros(ROWS, np.int64),
        }
    with boundlib.open(path) as lib:
        yield lib["samples"]


def test_a_batch_is_one_take(torch, samples, monkeypatch):
    takes, take = [], boundlib.Table.take
    dataset = boundlib.torch.Dataset(samples)
    monkeypatch.setattr(boundlib.Table, "take", lambda *arguments: takes.append(1) or take(*arguments))
    batch = next(iter(torch.utils.data.DataLoader(dataset, batch_sampler=[[5, 2, 5]])))
    assert len(takes) == 1
    assert batch["id"].tolist() == [5, 2, 5] and batch["name"] == ["sample 5", "sample 2", "sample 5"]
    assert batch["embedding"].shape == (3, 64) and batch["embedding"].dtype == torch.float32
    assert batch["image"].shape == (3, 2, 3)
    batch["embedding"] += 1
    assert dataset[5]["embedding"].tolist() == [5] * 64


def test_numpy_output_transforms_subsets_and_custom_collation(torch, samples):
    dataset = boundlib.torch.Dataset(
        samples, "id", output="numpy", transform=lambda batch: {"n": batch["id"] * 2}
    )
    subset = torch.utils.data.Subset(dataset, [3, 1])
    (batch,) = torch.utils.data.DataLoader(subset, 2)
    assert isinstance(batch["n"], np.ndarray) and batch["n"].tolist() == [6, 2]
    (rows,) = torch.utils.data.DataLoader(subset, 2, collate_fn=list)
    assert rows == [{"n": 6}, {"n": 2}]
    (joined,) = torch.utils.data.DataLoader(subset + subset, 4)
    assert joined["n"].tolist() == [6, 2, 6, 2]


def test_tensors_as_data_and_as_row_numbers(torch, lib):
    table = lib.write("t", {"vector": torch.eye(3, requires_grad=True)})
    assert (
        table.take(torch.tensor([2]))["vector"].to_pylist()
        == [table[torch.tensor(2)]["vector"]]
        == [[0, 0, 1]]
    )


def test_a_null_label_is_not_passed_off_as_a_number(torch, lib):
    dataset = boundlib.torch.Dataset(lib.write("t", {"label": pa.array([1, None])}))
    with pytest.raises(boundlib.SchemaError, match="label"):
        dataset.batch([0, 1])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_epoch_sees_one_snapshot_while_another_process_relabels(torch, samples, path, method):
    dataset = boundlib.torch.Dataset(samples, ["id", "embedding", "label"])
    options = {"batch_size": 20, "shuffle": True, "multiprocessing_context": method}
    loader = torch.utils.data.DataLoader(dataset, num_workers=2 if method == "fork" else 1, **options)
    seen = []
    for batch in loader:
        if not seen:
            run_python(RELABEL, path)
        assert (batch["embedding"][:, -1] == batch["id"]).all() and not batch["label"].any()
        seen += batch["id"].tolist()
    assert sorted(seen) == list(range(ROWS)) != seen
    samples.library.refresh()
    assert (next(iter(loader))["label"] == 5).all()


def test_a_subclass_has_its_getitem_called_and_is_still_batched(torch, samples, monkeypatch):
    class Doubled(boundlib.torch.Dataset):
        def __getitem__(self, index):
            sample = super().__getitem__(index)
            return sample["id"] * 2, sample["name"]

    class Repeated(boundlib.torch.Dataset):
        def __getitem__(self, index):
            return super().__getitem__(index % ROWS)

    doubled, takes, take = Doubled(samples), [], boundlib.Table.take
    monkeypatch.setattr(boundlib.Table, "take", lambda *arguments: takes.append(1) or take(*arguments))
    ((numbers, names),) = torch.utils.data.DataLoader(doubled, batch_sampler=[[5, 2]])
    assert numbers.tolist() == [10, 4] and list(names) == ["sample 5", "sample 2"] and len(takes) == 1
    (batch,) = torch.utils.data.DataLoader(Repeated(samples), batch_sampler=[[1, ROWS + 2]])
    assert batch["id"].tolist() == [1, 2]


@pytest.mark.parametrize("edited", [slice(1), slice(None)], ids=["first", "all"])
def test_a_collate_functions_edits_are_kept(torch, samples, edited):
    def collate(rows):
        for number in range(len(rows))[edited]:
            rows[number]["id"] = rows[number]["id"] + 100
        return torch.utils.data.default_collate(rows)

    def collate_sorted(rows):
        assert isinstance(rows, list) and isinstance(rows[0], dict)
        rows.sort(key=lambda row: row["id"])
        return torch.utils.data.default_collate(rows)

    dataset, options = boundlib.torch.Dataset(samples), {"batch_sampler": [[5, 2]]}
    (batch,) = torch.utils.data.DataLoader(dataset, collate_fn=collate, **options)
    assert batch["id"].tolist() == [105, 2 if edited.stop else 102]
    (batch,) = torch.utils.data.DataLoader(dataset, collate_fn=collate_sorted, **options)
    assert batch["id"].tolist() == [2, 5] and batch["name"] == ["sample 2", "sample 5"]


@pytest.mark.parametrize("output", ["torch", "numpy"])
@pytest.mark.parametrize("transform", [None, lambda batch: {**batch, "id": batch["id"] - batch["id"].min()}])
def test_a_batch_is_the_same_however_it_is_loaded(torch, lib, output, transform):
    table = lib.write("t", {"id": [10, 11, 12, 13], "tags": [["a"], [], None, ["b", "c"]]})
    dataset, data = boundlib.torch.Dataset(table, output=output, transform=transform), torch.utils.data
    (direct,) = data.DataLoader(dataset, batch_sampler=[[3, 1, 2]])
    assert direct["id"].tolist() == ([2, 0, 1] if transform else [13, 11, 12])
    for loader in (
        data.DataLoader(data.ConcatDataset([dataset, dataset]), batch_sampler=[[3, 5, 2]]),
        data.DataLoader(data.Subset(dataset, [3, 1, 2]), 3),
        data.DataLoader(dataset, None, sampler=data.BatchSampler([3, 1, 2], 3, False), collate_fn=dict),
    ):
        (batch,) = loader
        assert type(batch["id"]) is type(direct["id"]) and batch["id"].tolist() == direct["id"].tolist()
        assert batch["tags"] == direct["tags"] == [["b", "c"], [], None]


def test_datasets_with_their_own_transforms_can_share_a_batch(torch, samples):
    plain = boundlib.torch.Dataset(samples, "id")
    negated = boundlib.torch.Dataset(samples, "id", transform=lambda batch: {"id": -batch["id"]})
    (batch,) = torch.utils.data.DataLoader(plain + negated, batch_sampler=[[ROWS + 1, 2, ROWS + 3]])
    assert batch["id"].tolist() == [-1, 2, -3]
    assert isinstance(negated[4], dict) and negated[4] | {"more": 1} == {"id": -4, "more": 1}
    assert pickle.loads(pickle.dumps(negated.__getitems__([4, 1]))) == [negated[4], {"id": -1}]
    assert [row["id"].item() for row in torch.utils.data.DataLoader(negated, None, sampler=[4, 1])] == [
        -4,
        -1,
    ]


def test_bfloat16_comes_back_exactly(torch, lib):
    vectors = (torch.arange(6).reshape(3, 2) * 1e30).bfloat16()
    table = lib.write("t", {"vector": vectors[:2]})
    table.append([{"vector": vectors[2]}])
    batch = boundlib.torch.Dataset(table).batch([0, 1, 2])
    assert batch["vector"].dtype == torch.bfloat16 and batch["vector"].equal(vectors)
