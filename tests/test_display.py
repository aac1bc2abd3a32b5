import pyarrow as pa

HOSTILE = "<script>x</script>\x1b[2J"


def test_a_library_lists_its_members(lib, orders):
    orders.set_metadata(label="All orders")
    lib.write_blob("model", b"x")
    title, header, blob, table = repr(lib).splitlines()
    assert title.endswith('test.blib": 2 members, writable')
    assert header.split() == ["member", "kind", "rows", "columns", "size", "label"]
    assert blob.split()[:2] == ["model", "blob"]
    assert table.split()[:4] == ["orders", "table", "10", "3"] and table.endswith("All orders")


def test_a_table_shows_its_columns_and_first_values(orders):
    assert repr(orders).splitlines() == [
        'Table "orders": 10 rows, 3 columns',
        "  column  type    first values",
        "  id      int64   0, 1, 2, 3, 4",
        "  total   double  0.0, 1.5, 3.0, 4.5, 6.0",
        "  note    string  a, b, c, d, e",
    ]


def test_users_text_stays_text(lib):
    table = lib.write("<script>x", {HOSTILE: [HOSTILE]}, label=HOSTILE)
    for subject in (lib, table):
        assert "\x1b" not in repr(subject) and "<script>" in repr(subject)
        assert "<script>" not in subject._repr_html_() and "&lt;script&gt;" in subject._repr_html_()


def test_a_repr_is_short_and_never_raises(lib):
    far_future = pa.array([2**60], pa.timestamp("s"))
    table = lib.write("t", {f"c{n}": far_future for n in range(100)})
    assert repr(table).endswith("and 70 more")
    del lib["t"]
    assert '"t"' in repr(table)
    lib.close()
    assert "closed" in repr(lib) and "closed" in table._repr_html_()
