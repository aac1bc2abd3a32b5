"""Workers read ranges of one snapshot and write parts, which this process commits at once."""

import numpy as np
from dask.distributed import Client

import boundlib


def main() -> None:
    with (
        Client(n_workers=2, threads_per_worker=1, dashboard_address=None),
        boundlib.open("shop.blib", "w") as lib,
    ):
        lib.write("sales", {"id": np.arange(100_000), "total": np.arange(100_000) % 100}, layout="columns")

        sales = lib["sales"].to_dask(partition_rows=25_000)
        lib["large"] = sales[sales["total"] >= 90]
        print(f"{len(lib['large'])} large sales")


if __name__ == "__main__":
    main()
