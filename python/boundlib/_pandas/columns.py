"""One column, or one level of an index, to Arrow and back, with a note of what its type can't say."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from boundlib import _values
from boundlib._pandas import literals
from boundlib._pandas.metadata import Note

# A float64 holds every integer up to this.
_EXACT_IN_FLOAT = 2**53
_CELLS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_VIEWS = ("string_view", "binary_view")
# Before pandas 3, `assert_frame_equal` takes None, NaN, NA and NaT for one another.
_ARE_MARKS_DISTINCT = int(pd.__version__.partition(".")[0]) >= 3
_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def encode(values: Any) -> tuple[pa.Array | pa.ChunkedArray, Note]:
    """For a Series or an Index. Raises one of `CONVERSION_ERRORS` if it could not come back equal."""
    dtype = values.dtype
    if dtype == "object":
        return _encode_objects(values.to_numpy())
    if dtype.kind == "c":
        raise TypeError("Arrow has no complex numbers; store the real and imaginary parts as two columns")
    if isinstance(dtype, np.dtype):
        note = {"kind": "bytes", "width": dtype.itemsize} if dtype.kind == "S" else {}
        return _encode_numpy(values.to_numpy()), note
    if isinstance(dtype, pd.CategoricalDtype):
        categories, note = encode(dtype.categories)
        categories = categories.combine_chunks() if isinstance(categories, pa.ChunkedArray) else categories
        codes = values.array.codes
        keys = pa.array(codes, mask=codes < 0 if len(codes) and codes.min() < 0 else None)
        plain = getattr(categories, "storage", categories)
        array = pa.DictionaryArray.from_arrays(keys, plain, ordered=bool(dtype.ordered), safe=False)
        return array, {"kind": "category", "categories": {**note, **frequency_note(dtype.categories)}}
    if isinstance(dtype, pd.DatetimeTZDtype):
        zone = str(literals.zone_name(dtype.tz))
        if pd.DatetimeTZDtype(dtype.unit, literals.zone_named(zone)) != dtype:
            raise ValueError("its time zone can't be found by name; use tz_convert to give it one that can")
        array = _encode_numpy(values.array.tz_convert(None).to_numpy())
        return array.view(pa.timestamp(dtype.unit, dtype.tz)), {"kind": "zoned", "zone": zone}
    if not hasattr(dtype, "__from_arrow__"):
        raise TypeError(f"Arrow has nothing like {dtype}; convert it with astype first")
    return pa.array(values.array), _extension_note(values)


def _extension_note(values: Any) -> Note:
    dtype = values.dtype
    if isinstance(values.array, _MASKED):
        return {"kind": "masked"}
    if isinstance(dtype, pd.StringDtype):
        return string_note(dtype)
    if isinstance(dtype, pd.ArrowDtype):
        if (name := str(dtype.pyarrow_dtype)) in _VIEWS:
            return {"kind": "arrow", "view": name}
        if any(view in name for view in (*_VIEWS, "list_view<")):
            raise TypeError("views inside a nested type are not kept; cast it to the plain types")
        return {"kind": "arrow"}
    if pd.api.types.pandas_dtype(str(dtype)) != dtype:
        raise TypeError(f"pandas can't find {dtype} by its name; convert it with astype first")
    kinds = {pd.PeriodDtype: "period", pd.IntervalDtype: "interval"}
    return {"kind": kinds.get(type(dtype), "extension"), "name": str(dtype)}


def string_note(dtype: Any) -> Note:
    return {"kind": "string", "storage": dtype.storage, "missing": literals.name_of_missing(dtype.na_value)}


def string_dtype(note: Note) -> Any:
    if note["missing"] == "NA":
        return pd.StringDtype(note.get("storage"))
    try:
        return pd.StringDtype(note["storage"].removesuffix("_numpy"), np.nan)
    except TypeError:
        # pandas before 2.3 has no such dtype.
        return np.dtype(object)


def _encode_numpy(array: Any) -> pa.Array | pa.ChunkedArray:
    """NaN and NaT are nulls. Most columns have none, which `min` finds out quicker than pyarrow does."""
    if array.dtype.kind in "fmM" and array.dtype.isnative and len(array):
        if array.dtype.kind == "f":
            return pa.array(array, mask=np.isnan(array) if np.isnan(array.min()) else None)
        if (counts := array.view(np.int64)).min() != pd.NaT.value:
            return pa.array(counts).view(pa.from_numpy_dtype(array.dtype))
    return _values.from_numpy(array, None)


def has_lost_marks(values: Any) -> bool:
    """Whether a missing value among these objects would come back as a mark that pandas tells from it."""
    if values.dtype != "object" or not _ARE_MARKS_DISTINCT:
        return False
    objects = values.to_numpy()
    kinds = {
        float if issubclass(kind, np.floating) else kind for kind in set(map(type, objects[pd.isna(objects)]))
    }
    return len(kinds) > 1 or not kinds <= set(map(type, literals.MISSING.values()))


def _encode_objects(objects: Any) -> tuple[pa.Array | pa.ChunkedArray, Note]:
    note: Note = {"kind": "object"}
    if pd.api.types.infer_dtype(objects) == "string":
        array = pa.array(objects, pa.string(), from_pandas=True)
        if array.null_count:
            note["missing"] = literals.name_of_missing(objects[pc.index(array.is_null(), True).as_py()])
        return array, note
    is_missing = pd.isna(objects)
    present = objects[~is_missing]
    if len(present) < len(objects):
        note["missing"] = literals.name_of_missing(objects[is_missing.argmax()])
        objects = np.where(is_missing, None, objects)
    array = _values.natural(objects.tolist())
    if not len(present):
        return array, {**note, "is_blank": True}
    if not pa.types.is_nested(array.type):
        return array, note
    if all(isinstance(cell, np.ndarray) and cell.dtype == present[0].dtype != "object" for cell in present):
        return array, {**note, "cells": "array"}
    _values.check_kept(objects, array, are_keys_exact=True)
    cells = next((name for name, kind in _CELLS.items() if type(present[0]) is kind), None)
    return array, {**note, "cells": cells} if cells else note


def needs_decoding(column: pa.ChunkedArray, note: Note) -> bool:
    """Whether pyarrow, given the column alone, would make something else of it."""
    kind = column.type
    match note.get("kind"):
        case "object" if note.get("is_blank") and not pa.types.is_null(kind):
            pass
        case "object" | "arrow" | "extension" | "period" | "interval":
            return True
        case "string":
            return kind in (pa.string(), pa.large_string())
        case "category":
            return bool(pa.types.is_dictionary(kind))
        case "zoned" if pa.types.is_timestamp(kind):
            # Under pandas 2, pyarrow takes an offset's zone from pytz.
            return bool(kind.tz and (kind.tz != note["zone"] or kind.tz.startswith(("+", "-"))))
        case "masked" if masked_dtype(kind) is not None:
            return True
        case "bytes":
            return pa.types.is_binary(kind) and not column.null_count
    return _would_round(column)


def decode(column: pa.ChunkedArray, note: Note) -> Any:
    """The values, as an array that a Series takes with its dtype as it is."""
    if not needs_decoding(column, note):
        return column.to_pandas().array
    match note.get("kind"):
        case "object" if not note.get("is_blank") or pa.types.is_null(column.type):
            return _decode_objects(column, note)
        case "arrow":
            is_view = "view" in note and column.type in (pa.string(), pa.binary())
            return pd.arrays.ArrowExtensionArray(column.cast(note["view"]) if is_view else column)
        case "interval":
            plain = pa.chunked_array([getattr(chunk, "storage", chunk) for chunk in _chunks(column)])
            left, right = (side.to_pandas().copy() for side in plain.flatten())
            return pd.arrays.IntervalArray.from_arrays(left, right, pd.IntervalDtype(note["name"]).closed)
        case "extension" | "period":
            return pd.api.types.pandas_dtype(note["name"]).__from_arrow__(pa.chunked_array(_chunks(column)))
        case "string" if column.type in (pa.string(), pa.large_string()):
            dtype = string_dtype(note)
            return _decode_objects(column, note) if dtype == "object" else dtype.__from_arrow__(column)
        case "category" if pa.types.is_dictionary(column.type):
            return _decode_categories(column, note)
        case "zoned" if pa.types.is_timestamp(column.type):
            return column.to_pandas().array.copy().tz_convert(literals.zone_named(note["zone"]))
        case "bytes" if pa.types.is_binary(column.type):
            values = np.array(column.to_pylist(), "S")
            return values.astype(f"S{max(values.itemsize, note['width'])}")
    if (dtype := masked_dtype(column.type)) is not None:
        return dtype.__from_arrow__(column)
    return column.to_pandas(integer_object_nulls=True).array


def masked_dtype(kind: pa.DataType) -> Any:
    """pandas' nullable dtype for this type, if it has one."""
    if pa.types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).replace("uint", "UInt").replace("int", "Int"))
    others = {pa.bool_(): pd.BooleanDtype, pa.float32(): pd.Float32Dtype, pa.float64(): pd.Float64Dtype}
    return next((dtype() for known, dtype in others.items() if known == kind), None)


def _chunks(column: pa.ChunkedArray) -> list[pa.Array]:
    return list(column.chunks) or [pa.nulls(0, column.type)]


def _decode_categories(column: pa.ChunkedArray, note: Note) -> Any:
    # A table has one dictionary, which every chunk of one read shares.
    chunks = _chunks(column)
    categories = as_index(decode(pa.chunked_array([chunks[0].dictionary]), note["categories"]))
    keys = pa.chunked_array([chunk.indices for chunk in chunks])
    if keys.null_count:
        keys = (keys if pa.types.is_signed_integer(keys.type) else keys.cast(pa.int64())).fill_null(-1)
    codes = np.concatenate([chunk.to_numpy() for chunk in keys.chunks])
    dtype = pd.CategoricalDtype(with_frequency(categories, note["categories"]), column.type.ordered)
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


def _decode_objects(column: pa.ChunkedArray, note: Note) -> Any:
    is_text = column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    if is_text or (note.get("cells") == "array" and not _would_round(column)):
        objects = np.require(column.to_numpy(), object, "W")
    else:
        cells = column.to_pylist()
        if kind := _CELLS.get(note.get("cells", "")):
            cells = [kind(cell) if isinstance(cell, list) else cell for cell in cells]
        objects = np.fromiter(cells, object, len(cells))
    if column.null_count and note.get("missing", "None") != "None":
        objects[column.is_null().to_numpy()] = literals.MISSING[note["missing"]]
    return objects


def _would_round(column: pa.ChunkedArray) -> bool:
    """Whether a null would turn integers, at any depth, into floats that can't hold them."""
    kind = column.type
    if pa.types.is_struct(kind):
        return any(map(_would_round, column.flatten()))
    if isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType)) and not pa.types.is_map(kind):
        return "int64" in str(kind) and _would_round(pc.list_flatten(column))
    if not (pa.types.is_integer(kind) and kind.bit_width == 64 and 0 < column.null_count < len(column)):
        return False
    return any(abs(bound) > _EXACT_IN_FLOAT for bound in pc.min_max(column).as_py().values())


def _unwrapped(values: Any) -> Any:
    return values.to_numpy() if type(values) is pd.arrays.NumpyExtensionArray else values


def as_series(values: Any) -> pd.Series:
    """The dtype is given, or pandas would infer another for objects."""
    values = _unwrapped(values)
    return pd.Series(values, dtype=values.dtype, copy=False)


def as_index(values: Any) -> pd.Index:
    values = _unwrapped(values)
    return pd.Index(values, dtype=values.dtype, copy=False, tupleize_cols=False)


def frequency_note(index: pd.Index) -> Note:
    has_one = isinstance(index, (pd.DatetimeIndex, pd.TimedeltaIndex)) and index.freq is not None
    return {"freq": literals.encode(index.freq)} if has_one else {}


def with_frequency(index: pd.Index, note: Note) -> pd.Index:
    """With the frequency that it was stored with, if these labels still keep to it."""
    if "freq" in note and isinstance(index, (pd.DatetimeIndex, pd.TimedeltaIndex)):
        with contextlib.suppress(ValueError, OverflowError):
            return type(index)(index, freq=literals.decode(note["freq"]), name=index.name, copy=False)
    return index
