"""A frame keeps its index, categories, time zones, nullable types and attrs."""

import pandas as pd
import pyarrow.compute as pc

import boundlib

readings = pd.DataFrame(
    {
        "station": pd.Categorical(["north", "south", "north"]),
        "count": pd.array([12, None, 7], dtype="Int64"),
    },
    index=pd.date_range("2026-03-28", periods=3, tz="Europe/Oslo", name="day"),
)
readings.attrs["unit"] = "ships"

with boundlib.open("harbour.blib", "w") as lib:
    lib["readings"] = readings
    lib.append("readings", readings.set_axis(readings.index + pd.DateOffset(days=3)))

    north = lib["readings"].to_pandas(where=pc.field("station") == "north")
    print(north)
    print(f"{north['count'].sum()} {north.attrs['unit']} in the north")
