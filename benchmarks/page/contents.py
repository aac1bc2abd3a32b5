"""The rows of each table in template.md, and the chart's. A reason for a loss holds no figure."""

from functools import partial

from .rows import Row

_real = partial(Row, tables=("lineitem", "flights"))
_wide_and_tall = partial(Row, tables=("wide", "tall"))
_tall = partial(Row, tables=("tall",))
_frames = partial(Row, tables=("flights", "ticks"), peers={"HDFStore": "hdf-*", "Parquet": "parquet"})

FILES = {"Vortex": "vortex*", "Parquet": "parquet", "Lance": "lance*"}
DATABASES = {"SQLite": "sqlite", "DuckDB": "duckdb", "Lance": "lance"}
PARQUET = {"Parquet": "parquet"}
SQLITE = {"SQLite": "sqlite*"}
LMDB = {"LMDB": "lmdb*"}
PLAIN = {"plain pages": "boundlib-plain"}

ROW_LAYOUT = (
    "In the row layout, a read of a few columns copies and checks every page. The column "
    "layout is for such scans."
)
CHECKING = "A scan copies its pages out of the kernel's cache and checks them, where Vortex maps its file."
REPACKING = "A change to a packed page packs its column again, and a read unpacks its values."
PYTHON_ROWS = "Boundlib makes a dict for a row, where SQLite returns a tuple and LMDB undecoded bytes."

SIZE = _real("size on disk", "packed", "size", FILES, metric="file_bytes")
WRITE = _real("durable write", "packed", "write", FILES)
SCAN = _real("scan, cold", "packed", "scan-cold", FILES)
TAKE = _real("10,000 random rows, cold", "packed", "take-cold", FILES)
RANGE = _real("filter for 1% of `n`, cold", "filters", "range", {"Vortex": "vortex*", **PARQUET})
LOOKUP = _real("one row by key, warm", "keys", "row-warm", DATABASES, why_lost=PYTHON_ROWS)
HEADLINES = [SIZE, SCAN, RANGE, LOOKUP, TAKE, WRITE]

SECTIONS = {
    "scans": [
        SIZE,
        WRITE,
        SCAN,
        _real("scan, again", "packed", "scan-again", FILES, why_lost=CHECKING),
        _real("2 columns, again", "packed", "columns-again", FILES, why_lost=ROW_LAYOUT),
        _real(
            '2 columns of `layout="columns"`, cold',
            "packed",
            "columns-cold",
            FILES,
            subject="boundlib-columns",
        ),
        TAKE,
        _real("one row by number, warm", "packed", "row", PLAIN, why_lost=REPACKING),
        _real("10,000 scattered updates", "packed", "update", PLAIN, why_lost=REPACKING),
    ],
    "keys": [
        _real("build the index", "keys", "build", DATABASES),
        _real("one row by key, cold", "keys", "row-cold", DATABASES),
        LOOKUP,
        _real("the same at ten times the rows", "keys", "row-warm", subject="boundlib-x10"),
        _real("10,000 keys, cold", "keys", "many-cold", DATABASES),
        _real(
            "correct one value",
            "keys",
            "correct",
            DATABASES,
            why_lost="A correction is one flush, as in SQLite, and takes more CPU, for copying tree nodes.",
        ),
        _real("upsert of 1%", "keys", "upsert", DATABASES),
        _real("bytes of index for each row", "keys", "size", metric="per_row"),
    ],
    "filters": [
        RANGE,
        _real("a filter that skips nothing and keeps 1%", "filters", "sparse", {"no filter": "scan"}),
        *(
            Row(
                f"{query.upper()} through {engine}",
                "filters",
                f"{engine.lower()}-{query}",
                PARQUET,
                why_lost=ROW_LAYOUT,
            )
            for engine, queries in {"DuckDB": ("q1", "q3", "q5", "q6"), "Polars": ("q6",)}.items()
            for query in queries
        ),
        Row("one order's lines through DuckDB", "filters", "duckdb-order", PARQUET),
        Row("one order's lines through Polars", "filters", "polars-order", PARQUET),
    ],
    "frames": [
        _frames("durable write", "frames", "frame-write"),
        _frames(
            "`to_pandas`",
            "frames",
            "frame-read",
            why_lost=(
                "A frame takes fresh memory. Where [its first touch is slow](#jobs-and-imports), runs of "
                "either store differ tenfold."
            ),
        ),
        _frames("1% of the time span", "frames", "frame-range"),
    ],
    "floats": [
        _wide_and_tall(
            "scan of plain pages, warm",
            "tables",
            "scan-warm",
            {"Arrow IPC": "arrow-ipc", "mapped": "arrow-ipc-tuned"},
            subject="boundlib-plain",
            why_lost=(
                "A scan copies each byte out of the kernel's cache, checks it, and copies it into its "
                "column. Arrow IPC copies once, or not at all, and checks nothing."
            ),
        ),
        _wide_and_tall(
            "10,000 scattered updates, cold",
            "tables",
            "update-cold",
            {"Lance": "lance*", "DuckDB": "duckdb", "fio, a page for each row": "fio"},
            why_lost=(
                "A changed row costs reading and writing its page, and fio shows what the device takes for "
                "that. Lance writes only the new rows, and DuckDB only the column that differs."
            ),
        ),
        _tall(
            "10,000 random rows of tall, warm",
            "tables",
            "take-warm",
            {**LMDB, "mapped Arrow IPC": "arrow-ipc-tuned"},
        ),
        _tall("one row of tall, warm", "tables", "row-warm", LMDB | SQLITE, why_lost=PYTHON_ROWS),
        Row(
            "a shuffled PyTorch epoch, cold",
            "epoch",
            "epoch",
            LMDB,
            why_lost=(
                "In an epoch, Boundlib copies and checks each row's whole page, where LMDB copies the row"
                " from a mapping."
            ),
        ),
    ],
    "commits": [
        _wide_and_tall(
            "one-row commit, wide / tall",
            "commits",
            "append-one",
            SQLITE | LMDB,
            subject="boundlib-dicts",
            why_lost=(
                "A commit takes one write and flush, and CPU that grows with the columns. Put many rows "
                "in one call or transaction."
            ),
        ),
        _tall(
            "each commit of 16 Python threads",
            "threads",
            "python-commits",
            {"one thread": "boundlib"},
            subject="boundlib-16",
        ),
        _tall(
            "each commit of 16 Rust threads",
            "threads",
            "rust-commits",
            {"one thread": "boundlib"},
            subject="boundlib-16",
        ),
        _tall(
            "the same beside 16 threads that only share flushes",
            "threads",
            "rust-commits",
            {"no library": "bare-16"},
            subject="boundlib-16",
            why_lost="On two cores, 16 threads are bound by CPU, half of it for sleeping and waking.",
        ),
        _tall(
            "each read of 64 Python threads beside a writer",
            "threads",
            "python-readers",
            LMDB | SQLITE,
            why_lost=PYTHON_ROWS,
        ),
        Row(
            "28 dependent reads by key and a commit, 95% cached",
            "fastpath",
            "transaction-95",
            {"`fast_path=False`": "boundlib-queued"},
        ),
        Row(
            "the same with the hits in the pool, at no system call",
            "fastpath",
            "transaction-95",
            {"`fast_path=False`": "boundlib-queued"},
            subject="boundlib-pool",
        ),
        Row(
            "commits a second from 8 processes",
            "writers",
            "small-commits",
            SQLITE,
            metric="commits_per_second",
            more_is_better=True,
            why_lost=(
                "Processes [take turns](commits.md#several-writers) fairly, and each hand-over costs "
                "time. SQLite lets one run on."
            ),
        ),
        Row("their longest wait", "writers", "small-commits", SQLITE, metric="worst_seconds"),
        Row("p99 of commits beside a 10 GiB write", "writers", "beside-long-write", metric="p99_seconds"),
        Row(
            "4 processes writing 256 MiB each",
            "writers",
            "bulk-members",
            {"one process": "one-process"},
            why_lost="One bulk write already uses every core and the disk, so four at once gain nothing.",
        ),
    ],
    "jobs": [
        Row(
            "storage time of a job in WORK",
            "work",
            "job",
            {"WORK on disk": "disk", "a library": "library", "Arrow IPC": "ipc", **PARQUET},
            subject="memory",
            metric="storage_seconds",
        ),
        Row(
            "the same beside the least that a store could do",
            "work",
            "job",
            {"one copy in Polars": "one-copy"},
            subject="memory",
            metric="storage_seconds",
            why_lost=(
                "WORK keeps checked pages with bounds, so that it can spill, skip and change them. That "
                "takes two copies each way, and memory that is new to the process."
            ),
        ),
        Row(
            "the job straight after a run of itself",
            "work",
            "job-again",
            {"a library": "library", **PARQUET},
            subject="memory",
            metric="storage_seconds",
        ),
        Row(
            "touching WORK's peak of memory on one core, after a pause",
            "work",
            "job-memory",
            subject="paused",
        ),
        Row("the same straight after freeing as much", "work", "job-memory", subject="again"),
        Row(
            "import of mainframe FB records, mixed / all packed, MB/s",
            "legacy",
            "fb",
            tables=("mixed", "packed"),
            metric="MB/s",
        ),
        Row("import of SAS transport", "legacy", "xpt", {"pyreadstat": "pyreadstat*"}),
        *(
            Row(
                f"import of {title}, flights / wide",
                "text",
                operation,
                {"PyArrow": "pyarrow"},
                tables=("flights", "wide"),
                why_lost=(
                    "An import also packs and flushes the table, in bounded memory. PyArrow only reads it "
                    "into memory."
                ),
            )
            for title, operation in {"CSV": "csv", "JSON Lines": "jsonl"}.items()
        ),
        Row("a report of a million usage records", "usage", "report"),
    ],
    "copies": [
        Row(
            "CPU for lineitem over TLS",
            "mover",
            "table",
            {"scp of Arrow IPC": "scp", "scp of the library": "scp-library"},
            tables=("lineitem",),
            subject="boundlib-tls",
            metric="cpu_seconds",
        ),
        Row(
            "CPU for 1 GiB of random bytes over TLS",
            "mover",
            "move",
            {"scp": "scp"},
            subject="boundlib-tls",
            metric="cpu_seconds",
        ),
        Row("time for the same", "mover", "move", {"scp": "scp"}, subject="boundlib-tls"),
        Row(
            "CPU for the same, unencrypted",
            "mover",
            "move",
            {"rsync daemon": "rsyncd"},
            subject="boundlib-plain",
            metric="cpu_seconds",
        ),
        Row("256 MiB over a simulated 50 ms round trip", "mover", "delay", {"scp": "scp"}),
        Row("sent after 100 rows of lineitem change", "mover", "repeat", metric="wire_bytes"),
    ],
    "scale": [
        Row("memory to write 10 GiB of text", "streaming", "stream-write", metric="resident_bytes"),
        Row("memory to scan it", "streaming", "stream-scan", metric="resident_bytes"),
        Row("memory to index 100 million keys", "streaming", "stream-index", metric="resident_bytes"),
        Row("tag a 10 GiB library", "versions", "tag-and-restore", subject="tag"),
        Row("restore it after ten corrections", "versions", "tag-and-restore", subject="restore"),
        Row("scan with 1,000 tags", "versions", "tags-scan", {"with none": "boundlib-no-tags"}),
        Row(
            "lineitem with 30 daily tags and 1,000 corrections a day, in copies",
            "versions",
            "daily-tags",
            tables=("lineitem",),
            metric="of_one_copy",
        ),
        Row(
            "reading 8 simulated volumes of 50 MB/s, in MB/s",
            "volumes",
            "simulated-read",
            {"one volume": "1 x depth 255"},
            subject="8 x depth 255",
            metric="MB/s",
            more_is_better=True,
        ),
    ],
}
