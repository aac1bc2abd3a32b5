use crate::shell::{Shell, many_rows};

/// `s.blib`, with rot in row 500 of `many`.
fn damaged() -> Shell {
    let shell = Shell::with_orders();
    shell.write("many.csv", many_rows(1000));
    shell.ok("import s.blib many.csv --compression none");
    assert!(shell.ok("verify s.blib").starts_with("s.blib: no damage in 2 members"));
    let mut bytes = shell.read("s.blib");
    let at = bytes.windows(4).position(|window| window == b"x500").unwrap();
    bytes[at] ^= 1;
    shell.write("s.blib", bytes);
    shell
}

#[test]
fn verify_names_the_rows_and_salvage_keeps_the_rest() {
    let shell = damaged();
    let (stdout, stderr) = shell.run("verify s.blib", 1);
    assert!(stdout.starts_with("member \"many\", rows ") && stderr.contains("1 problem"), "{stdout}{stderr}");

    let report = shell.json("salvage s.blib new.blib");
    let [start, end] = ["start", "end"].map(|bound| report["lost"][0]["rows"][bound].as_u64().unwrap());
    assert!((start..end).contains(&500) && end - start < 200, "{report}");
    assert_eq!(report["intact"], serde_json::json!(["orders"]));
    assert_eq!(shell.json("info new.blib many")["rows"], 1000 - (end - start));
    assert_eq!(shell.json("verify new.blib")["ok"], true);
    shell.fails("salvage s.blib new.blib", 1, "already exists");
}

#[test]
fn a_library_that_will_not_open_still_gets_a_report() {
    let shell = damaged();
    shell.write("s.blib", &shell.read("s.blib")[..80_000]);
    let report: serde_json::Value = serde_json::from_str(&shell.run("verify s.blib --json", 1).0).unwrap();
    assert!(report["problems"][0]["cause"].as_str().unwrap().contains("truncated"), "{report}");
    assert!(shell.ok("salvage s.blib new.blib").starts_with("lost: "));
    shell.fails("salvage orders.csv other.blib", 1, "not a Boundlib library");
    assert!(!shell.path("other.blib").exists());
}
