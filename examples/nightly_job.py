"""A nightly batch job of the kind that SAS runs.

It imports the day's claims, sorts and merges them through WORK, corrects some by key, appends them
to the history, and exports a transport file with its labels intact.
"""

from pathlib import Path

import polars as pl

import boundlib


def set_the_scene() -> None:
    """What earlier jobs and other systems would have left."""
    Path("claims.csv").write_text("claim,member,amount\n103,2,80.5\n101,1,1200.0\n102,3,45.25\n")
    Path("fixes.csv").write_text("claim,amount\n101,120.0\n")
    with boundlib.open("insurer.blib", "w") as lib:
        members = lib.write("members", {"member": [1, 2, 3], "plan": ["gold", "basic", "gold"]})
        members.set_metadata(
            columns={"member": {"label": "Member number"}, "plan": {"label": "Insurance plan"}}
        )


def run() -> None:
    with boundlib.open("insurer.blib", "a") as lib, boundlib.work(memory="256MiB") as work:  # LIBNAME
        claims = work.import_file("claims.csv")  # PROC IMPORT
        claims.set_metadata(columns={"amount": {"label": "Amount claimed, EUR", "format": "COMMA12.2"}})

        # PROC SORT. Engines drop labels, so metadata_from carries them over.
        work.write("sorted", claims.lazy().sort("claim"), metadata_from=[claims])

        # MERGE ... BY member
        merged = (
            work["sorted"].lazy().join(lib["members"].lazy(), on="member", how="left", maintain_order="left")
        )
        today = work.write("today", merged, metadata_from=[claims, lib["members"]], label="Claims")

        # MODIFY ... BY claim
        counts = today.update_by("claim", work.import_file("fixes.csv"))

        # PROC APPEND. A rerun after a crash finds both changes made, or neither.
        with lib.transaction():
            lib.append("history", today)
            lib.append("runs", [{"claims": len(today), "corrected": counts["updated"]}])

        lib.export_file("history", "history.xpt", replace=True)  # LIBNAME XPORT, PROC COPY
        print(repr(lib["history"]))  # PROC CONTENTS
        print("total:", lib["history"].lazy().select(pl.col("amount").sum()).collect().item())


if __name__ == "__main__":
    set_the_scene()
    run()
