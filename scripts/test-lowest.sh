#!/bin/sh
# Usage: test-lowest.sh WHEEL [EXTRA]...
# Runs the Python tests on the lowest version of each dependency that pyproject.toml allows, with these extras.
# By default those are all but spark and torch, which are large. $PYTHON chooses the interpreter: the oldest
# releases have wheels only up to Python 3.11.
set -eu

wheel=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH

# The tests that every extra shares use these three.
extras="--extra pandas --extra polars --extra duckdb"
tests=$(printf 'tests/test_%s.py ' casting compare display edit evolve filters filters_random keys \
    pandas pandas_labels pandas_round_trip polars_duckdb read write writers)
[ $# -gt 0 ] || set -- hdf5 dask
for extra; do
    extras="$extras --extra $extra"
    [ ! -f "tests/test_$extra.py" ] || tests="$tests tests/test_$extra.py"
done

uv venv --quiet --no-project --python "${PYTHON:-$(command -v python3)}" "$scratch"
install() { uv pip install --quiet --python "$scratch/bin/python" "$@"; }
# A wheel's dependencies are not direct ones, so they are taken from the project's file.
# pandas 2.2 sets no upper bound on dateutil, and can't use the zones of its latest releases.
echo 'python-dateutil<3' > "$scratch/limits.txt"
install --resolution lowest-direct --constraints "$scratch/limits.txt" --requirements pyproject.toml $extras
uv pip freeze --quiet --python "$scratch/bin/python" > "$scratch/lowest.txt"
install --constraints "$scratch/lowest.txt" "$wheel" pytest pytest-timeout \
    $(grep -q '^dask==' "$scratch/lowest.txt" && echo distributed)
grep -E '^(cloudpickle|dask|duckdb|numpy|pandas|polars|pyarrow|pyspark|tables|torch|tqdm)==' "$scratch/lowest.txt"

# pandas 2.2 can't write the first one's pickle. In the others it infers the type of an empty MultiIndex from
# the unused values of its levels, which are not stored.
"$scratch/bin/python" -m pytest --quiet -p no:cacheprovider $tests \
    --deselect 'tests/test_hdf5.py::test_plain_data_is_unpickled[0]' \
    --deselect 'tests/test_pandas_round_trip.py::test_every_index_with_some_columns[one level]' \
    --deselect 'tests/test_pandas_round_trip.py::test_every_index_with_some_columns[levels of one name]'
