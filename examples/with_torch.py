"""Shuffled batches of embeddings for a training loop, with labels corrected between epochs."""

import numpy as np
import torch

import boundlib
import boundlib.torch


def main() -> None:
    embeddings = np.random.default_rng(0).standard_normal((2000, 32), dtype=np.float32)
    with boundlib.open("samples.blib", "w") as lib:
        lib["samples"] = {"embedding": embeddings, "label": np.zeros(2000, np.int64)}

    lib = boundlib.open("samples.blib")
    dataset = boundlib.torch.Dataset(lib["samples"])
    loader = torch.utils.data.DataLoader(dataset, batch_size=256, shuffle=True, num_workers=2)

    for epoch in range(2):
        positives = 0
        for batch in loader:
            assert batch["embedding"].shape[1:] == (32,)
            positives += int(batch["label"].sum())
        print(f"epoch {epoch}: {positives} positives")

        # Any process can do this, at any time: an epoch in progress keeps its snapshot.
        with boundlib.open("samples.blib", "a") as labelling:
            labelling["samples"].update(slice(0, 500), {"label": 1})
        lib.refresh()


if __name__ == "__main__":
    main()
