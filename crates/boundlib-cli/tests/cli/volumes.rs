//! `create`, `add-volume`, `copy --volume`, `doctor` and `tune`.

use std::fs;

use crate::shell::{Shell, many_rows};

fn volume_count(shell: &Shell, library: &str) -> usize {
    shell.json(&format!("info {library}"))["volumes"].as_array().unwrap().len()
}

#[test]
fn a_capped_library_fills_and_then_extends() {
    let shell = Shell::new();
    shell.write("big.csv", many_rows(30_000));
    assert!(shell.ok("create s.blib --volume . --max-size 1MiB").contains("s.blib.1"));
    shell.fails("create s.blib", 1, "exists");
    shell.fails("import s.blib big.csv --compression none", 1, "add-volume");
    shell.ok("add-volume s.blib spare");
    let stats = &shell.json("import s.blib big.csv --compression none --stats")["stats"]["io"]["volumes"];
    assert!((0..3).all(|index| stats[index]["write_blocks"].as_u64().unwrap() > 100), "{stats}");
    assert!(shell.ok("info s.blib").contains("spare"));
    assert!(shell.ok("show s.blib big --format csv").as_bytes() == shell.read("big.csv"));
    shell.fails("export s.blib big spare --format csv --replace", 2, "library");
}

#[test]
fn a_copy_changes_the_number_of_volumes() {
    let shell = Shell::with_orders();
    shell.ok("copy s.blib three.blib --volume b --volume c");
    shell.ok("copy three.blib two.blib --volume d");
    shell.ok("copy two.blib one.blib");
    for (library, count) in [("three.blib", 3), ("two.blib", 2), ("one.blib", 1)] {
        assert_eq!(volume_count(&shell, library), count);
        assert_eq!(shell.ok(&format!("show {library} orders")), shell.ok("show s.blib orders"));
    }
    shell.fails("copy s.blib other.blib --volume b", 1, "already exists");
    shell.fails("copy s.blib two.blib other.blib --volume e", 2, "one library");
}

#[test]
fn a_moved_volume_is_named_and_can_be_pointed_to() {
    let shell = Shell::with_orders();
    shell.ok("copy s.blib t.blib --volume second");
    assert!(shell.ok("doctor t.blib").contains("All 2 volumes"));
    fs::create_dir(shell.path("mount")).unwrap();
    fs::rename(shell.path("second"), shell.path("mount/second")).unwrap();
    shell.fails("ls t.blib", 1, "second\", is missing");
    assert!(shell.run("doctor t.blib", 1).1.contains("is missing"));
    let mut rename = shell.command("rename t.blib orders sales");
    assert!(rename.env("BOUNDLIB_VOLUME_PATH", "/absent:mount").output().unwrap().status.success());
    assert!(shell.ok("ls t.blib").contains("sales"));

    shell.write("big.csv", many_rows(10_000));
    shell.ok("import t.blib big.csv");
    shell.write("mount/second", &shell.read("mount/second")[..65536]);
    assert!(shell.run("doctor t.blib", 1).1.contains("second\" has 65536 bytes"));
}

#[test]
fn doctor_and_tune_report_and_leave_nothing() {
    let shell = Shell::new();
    assert_eq!(shell.json("doctor")["places"][0]["checks"][0]["name"], "io_uring");
    let report = shell.ok("tune . --seconds 1 --scratch 6MiB");
    assert!(
        ["Sequential reads", "memory", "queue_depth"].iter().all(|word| report.contains(word)),
        "{report}"
    );
    shell.fails("tune absent", 1, "absent");
    assert!(shell.files().is_empty());
}
