#!/bin/sh
# Usage: check-install.sh WHEEL | SDIST | git+URL | --cargo CRATE_DIRECTORY [CARGO_OPTION]...
# Installs Boundlib alone into a new environment, and uses it from outside the checkout.
set -eu

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH PYO3_PYTHON PYO3_BUILD_EXTENSION_MODULE

if [ "$1" = --cargo ]; then
    (shift && cargo install --quiet --locked --root "$scratch" --path "$@")
else
    uv venv --quiet --no-project --python "$(command -v python3)" "$scratch"
    uv pip install --quiet --python "$scratch/bin/python" --refresh-package boundlib "$1"
fi

cd "$scratch"
printf 'id,city\n1,Oslo\n2,Lima\n' > places.csv
bin/boundlib import check.blib places.csv
bin/boundlib show check.blib places --format csv | cmp - places.csv

[ "$1" = --cargo ] || bin/python - <<'PYTHON'
from importlib import resources

import boundlib
import pyarrow.compute as pc

with boundlib.open("check.blib", "a") as lib:
    places = lib["places"]
    places.append([{"id": 3, "city": "Pune"}])
    places.update(pc.field("id") == 1, {"city": "Bergen"})
    assert [row["city"] for row in places] == ["Bergen", "Lima", "Pune"]

    rows = [{"id": n, "state": ("NY", "NJ", "CT")[n % 3], "total": n * 7919 % 10_000 / 4} for n in range(30_000)]
    orders = lib.write("orders", rows, key="id")
    lib.tag("loaded")
    orders.upsert([{"id": 42, "state": "NJ", "total": -1.0}])
    assert orders.get(42)["total"] == -1 and orders.count(where="total < 0 or id > 29990") == 10
    lib.restore("loaded")
    assert orders.to_arrow().to_pylist() == rows and lib.verify()["ok"]
    assert orders.info()["size_bytes"] < orders.to_arrow().nbytes / 2
for name in ("py.typed", "_native.pyi"):
    assert (resources.files(boundlib) / name).is_file(), name
PYTHON
echo "installs and works: $*"
