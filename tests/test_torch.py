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
