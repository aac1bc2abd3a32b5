use crate::shell::{Shell, many_rows};

#[test]
fn a_table_has_names_types_and_aligned_cells() {
    let shell = Shell::with_orders();
    let expected = "   id  item      total\nint64  string  float64\n    1  tea         2.5\n    2  milk       1.25\n    3  bread      null\n";
    assert_eq!(shell.ok("show s.blib orders"), expected);
    assert_eq!(
        shell.ok("show s.blib orders --json --rows -1 --columns total,id"),
        "{\"total\":null,\"id\":3}\n"
    );
}

#[test]
fn rows_are_chosen_as_in_python() {
    let shell = Shell::new();
    shell.write("t.csv", many_rows(50));
    shell.ok("import s.blib t.csv");
    let (table, note) = shell.run("show s.blib t", 0);
    assert!(table.lines().count() == 22 && note.contains("20 of 50 rows"), "{note}");
    assert_eq!(
        shell.ok("show s.blib t --format csv --columns n --rows 5,10:12,-2:,49:99,9:3"),
        "n\n5\n10\n11\n48\n49\n49\n"
    );
    shell.fails("show s.blib t --rows 50", 1, "no row 50");
    shell.fails("show s.blib t --rows 1-5", 2, "5,10:20");
}

#[test]
fn control_characters_never_reach_a_terminal() {
    let shell = Shell::new();
    let text = "a\x1b[31m,b\n\"x\x1b[2J\r\u{9b}\u{202e}\",\"two\nlines\"\n";
    shell.write("t.csv", text);
    let (stdout, stderr) = shell.run("import s.blib t.csv --label \x1b]0;title", 0);
    let mut seen = stdout + &stderr + &shell.run("show s.blib \x1b[2J", 1).1;
    for line in [
        "show s.blib t",
        "show s.blib t --format csv",
        "show s.blib t --json",
        "export s.blib t -",
        "ls s.blib",
        "info s.blib t",
        "info s.blib t --json",
    ] {
        let screen = shell.on_terminal(line);
        assert!(screen.contains("1b"), "{line}: {screen:?}");
        seen += &screen;
    }
    assert!(!seen.contains(['\x1b', '\r', '\u{9b}', '\u{202e}']), "{seen:?}");
    assert_eq!(shell.ok("export s.blib t -"), text);
}
