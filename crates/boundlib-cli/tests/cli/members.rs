use crate::shell::{Shell, many_rows};

#[test]
fn members_are_renamed_and_removed_all_or_nothing() {
    let shell = Shell::with_orders();
    shell.ok("import s.blib orders.csv --name other");
    shell.fails("rename s.blib other orders", 1, "--replace");
    shell.ok("rename s.blib other third");
    shell.fails("rm s.blib orders zero", 1, "zero");
    assert_eq!(shell.members(), ["orders", "third"]);
    shell.ok("rename s.blib third orders --replace");
    shell.ok("rm s.blib orders");
    assert_eq!(shell.members(), [""; 0]);
}

#[test]
fn a_missing_library_is_not_created_and_another_file_is_not_touched() {
    let shell = Shell::new();
    let notes = "not a library\n".repeat(5000);
    shell.write("notes", &notes);
    for line in [
        "ls LIB",
        "info LIB",
        "show LIB t",
        "export LIB t t.csv",
        "rm LIB t",
        "rename LIB t u",
        "compact LIB",
    ] {
        shell.fails(&line.replace("LIB", "absent.blib"), 1, "absent.blib");
        shell.fails(&line.replace("LIB", "notes"), 1, "notes");
    }
    assert!(shell.files() == ["notes"] && shell.read("notes") == notes.as_bytes());
}

#[test]
fn info_shows_the_space_that_compact_returns() {
    let shell = Shell::new();
    shell.write("big.csv", many_rows(30_000));
    shell.write("small.csv", "a\nkept\n");
    shell.ok("import s.blib big.csv small.csv --compression none");
    let info = shell.json("info s.blib");
    assert!(info["used_blocks"].as_u64().unwrap() > 700);
    assert!(shell.ok("info s.blib").contains("big") && !shell.ok("info s.blib").contains("AAAA"));
    assert!(shell.on_terminal("info s.blib").contains("AAAA"));
    assert!(shell.ok("info s.blib big").contains("30,000"));

    shell.ok("rm s.blib big");
    let done = shell.json("compact s.blib --erase");
    assert_eq!(done["size_after_bytes"], shell.read("s.blib").len());
    assert!(done["size_after_bytes"].as_u64() < done["size_before_bytes"].as_u64());
    assert!(!shell.read("s.blib").windows(8).any(|bytes| bytes == b"xxxxxxxx"));
    assert_eq!(shell.ok("export s.blib small -"), "a\nkept\n");
}

#[test]
fn help_has_examples_and_completions_know_the_flags() {
    let shell = Shell::new();
    for command in ["import", "export", "ls", "show", "info", "rm", "rename", "compact", "completions"] {
        assert!(shell.ok(&format!("{command} --help")).contains("\nExample"), "{command}");
    }
    for name in ["bash", "zsh", "fish"] {
        assert!(shell.ok(&format!("completions {name}")).contains("copybook"));
    }
}
