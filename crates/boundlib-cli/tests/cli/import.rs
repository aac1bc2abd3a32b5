use std::io::Write;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::shell::{ORDERS, Shell, many_rows};

#[test]
fn creates_the_library_and_names_the_member_after_the_file() {
    let shell = Shell::new();
    shell.write("orders.csv", ORDERS);
    assert_eq!(
        shell.run("import s.blib orders.csv", 0),
        ("orders: imported 3 rows, 3 columns\n".into(), String::new())
    );
    assert_eq!(shell.files(), ["orders.csv", "s.blib"]);
    assert_eq!(shell.ok("show s.blib orders --format csv"), ORDERS);

    let report =
        shell.json("import s.blib orders.csv --name copy --layout columns --compression zstd --stats");
    assert_eq!(report["tables"], json!([{"name": "copy", "rows": 3, "updated": 0, "columns": 3}]));
    assert!(report["stats"].is_object());
    assert_eq!(shell.ok("show s.blib copy --format csv"), ORDERS);
}

#[test]
fn nothing_is_overwritten_unasked_and_an_append_keeps_the_types() {
    let shell = Shell::new();
    shell.write("a.csv", "zip,price\n00123,1.5\n");
    shell.write("b.csv", "price,zip\n2,90210\n");
    shell.ok("import s.blib a.csv --type price=decimal(6,2)");
    shell.fails("import s.blib b.csv --name a", 1, "--replace");
    shell.ok("import s.blib b.csv b.csv --name a --append");
    assert_eq!(shell.ok("show s.blib a --format csv"), "zip,price\n00123,1.50\n90210,2.00\n90210,2.00\n");
    shell.ok("import s.blib b.csv --name a --replace");
    assert_eq!(shell.ok("show s.blib a --format csv"), "price,zip\n2,90210\n");
}

#[test]
fn a_failure_leaves_the_library_unchanged_and_no_new_one() {
    let shell = Shell::with_orders();
    shell.write("good.csv", "a\n1\n");
    shell.write("bad.csv", many_rows(12_000) + "1,2,3\n");
    let files = shell.files();
    shell.fails("import s.blib good.csv bad.csv", 1, "bad.csv: line 12002");
    shell.fails("import s.blib bad.csv --name orders --replace", 1, "line 12002");
    shell.fails("import new.blib good.csv bad.csv", 1, "line 12002");
    shell.fails("import new.blib absent.csv", 1, "absent.csv");
    shell.fails("import orders.csv good.csv", 2, "the library comes first");
    assert_eq!((shell.files(), shell.members()), (files, vec!["orders".into()]));
    assert_eq!(shell.ok("show s.blib orders --format csv"), ORDERS);
}

#[test]
fn a_type_that_changes_late_in_standard_input_leaves_each_row_once() {
    let shell = Shell::new();
    let text = many_rows(12_000) + "A7,last\n";
    let output = shell.feed("import s.blib - --name t --append", text.as_bytes());
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("\"A7\""),
        "{output:?}"
    );
    assert!(shell.ok("show s.blib t --format csv") == text);
}

#[test]
fn a_blob_comes_back_as_it_went_in() {
    let shell = Shell::new();
    let mut bytes = vec![0; 300_000];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    shell.write("model.bin", &bytes);
    shell.ok("import s.blib model.bin --blob");
    shell.fails("import s.blib model.bin --blob", 1, "--replace");
    shell.fails("show s.blib model.bin", 1, "blob");
    shell.ok("export s.blib model.bin out.csv");
    assert!(
        shell.read("out.csv") == bytes
            && shell.command("export s.blib model.bin -").output().unwrap().stdout == bytes
    );
    assert_eq!(shell.on_terminal("export s.blib model.bin -"), "");
}

#[test]
fn a_signal_stops_an_import_and_leaves_nothing() {
    for line in ["import s.blib - --name b --blob", "import s.blib - --name t"] {
        let shell = Shell::new();
        let mut child = shell.command(line).stdin(Stdio::piped()).spawn().unwrap();
        // More than a pipe holds, so the command is reading by the time this returns.
        child.stdin.as_mut().unwrap().write_all(&[7; 2 << 20]).unwrap();
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.code() == Some(1)
                && String::from_utf8_lossy(&output.stderr).contains("interrupted"),
            "{output:?}"
        );
        assert_eq!(shell.files(), [""; 0]);
    }
}

#[test]
fn a_library_made_meanwhile_by_another_process_gets_the_rows_too() {
    let shell = Shell::new();
    shell.write("orders.csv", ORDERS);
    let mut slow = shell.command("import s.blib - --name slow").stdin(Stdio::piped()).spawn().unwrap();
    slow.stdin.as_mut().unwrap().write_all(many_rows(12_000).as_bytes()).unwrap();
    shell.ok("import s.blib orders.csv");
    assert!(slow.wait_with_output().unwrap().status.success());
    assert_eq!((shell.members(), shell.files().len()), (vec!["orders".into(), "slow".into()], 2));
}

#[test]
fn wrong_usage_ends_with_status_2() {
    let shell = Shell::with_orders();
    shell.fails("import s.blib", 2, "FILE");
    shell.fails("import s.blib -", 2, "--name");
    shell.fails("import s.blib orders.csv --append --replace", 2, "--replace");
    shell.fails("import s.blib orders.csv orders.csv --name x", 2, "--append");
    shell.fails("import s.blib orders.csv orders.csv --replace", 2, "two files");
    shell.fails("import s.blib orders.csv --type total", 2, "zip=string");
    shell.fails("import s.blib s.blib --blob", 2, "itself");
}
