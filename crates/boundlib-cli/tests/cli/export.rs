use std::io::Read;

use crate::shell::{ORDERS, Shell, many_rows};

#[test]
fn every_format_comes_back_equal() {
    let shell = Shell::with_orders();
    for file in ["o.csv", "o.tsv.gz", "o.jsonl", "o.parquet", "o.arrow", "o.arrows"] {
        assert_eq!(shell.json(&format!("export s.blib orders {file}"))["size_bytes"], shell.read(file).len());
        shell.ok(&format!("import s.blib {file} --replace"));
        assert_eq!(shell.ok("export s.blib o -"), ORDERS, "{file}");
    }
    shell.ok("export s.blib orders o.xpt");
    shell.ok("import s.blib o.xpt --name x");
    assert_eq!(shell.ok("export s.blib x - --no-header --rows 1"), "2.0,milk,1.25\n");
}

#[test]
fn nothing_is_overwritten_unasked_and_a_failure_leaves_no_file() {
    let shell = Shell::with_orders();
    shell.fails("export s.blib orders orders.csv --rows 0", 1, "--replace");
    shell.fails("export s.blib orders s.blib --replace --format csv", 2, "the library itself");
    shell.fails("export s.blib absent x.csv", 1, "absent");
    shell.fails("export s.blib orders x.csv --columns nome", 1, "nome");
    assert_eq!((shell.files().len(), shell.read("orders.csv")), (2, ORDERS.into()));
    shell.ok("export s.blib orders orders.csv --replace --columns total,id --rows 2,0:1");
    assert_eq!(shell.read("orders.csv"), b"total,id\n,3\n2.5,1\n");
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    let shell = Shell::new();
    shell.write("t.csv", many_rows(12_000));
    shell.ok("import s.blib t.csv");
    for line in [
        "export s.blib t -",
        "export s.blib t - --format arrow",
        "show s.blib t --json",
        "show s.blib t --rows :",
    ] {
        let mut child = shell.command(line).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");

        let output =
            shell.command(line).stdout(std::fs::File::create("/dev/full").unwrap()).output().unwrap();
        assert!(
            output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("No space"),
            "{line}: {output:?}"
        );
    }
}
