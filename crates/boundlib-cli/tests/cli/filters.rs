use serde_json::json;

use crate::shell::{Shell, many_rows};

/// The output of a line with a filter, which has blanks in it.
fn filtered(shell: &Shell, line: &str, condition: &str) -> (String, String) {
    let output = shell.command(line).args(["--where", condition]).output().unwrap();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn show_export_and_count_take_a_filter() {
    let shell = Shell::new();
    shell.write("t.csv", many_rows(50));
    shell.ok("import s.blib t.csv");
    assert_eq!(
        filtered(&shell, "show s.blib t --format csv --columns n --rows 40:", "n in (3, 44)").0,
        "n\n44\n"
    );
    let (table, note) = filtered(&shell, "show s.blib t", "n >= 25");
    assert!(table.lines().count() == 22 && note.contains("first 20 that match"), "{note}");
    assert!(filtered(&shell, "export s.blib t some.csv --columns n", "n > 47").0.contains("wrote 2 rows"));
    assert_eq!(shell.read("some.csv"), b"n\n48\n49\n");
    assert_eq!(filtered(&shell, "count s.blib t", "-1 < n and n < 5").0, "5\n");
    assert!(filtered(&shell, "count s.blib t", "n >> 5").1.ends_with("| n >> 5\n       |   ^\n"));
}

#[test]
fn frequencies_and_descriptions() {
    let shell = Shell::new();
    shell.write("t.csv", "state,total\nNY,2.5\nNJ,-1\nNY,\n,4.5\n");
    shell.ok("import s.blib t.csv");
    assert_eq!(shell.ok("count s.blib t --by state --format csv"), "state,count\nNJ,1\nNY,2\n,1\n");
    let total = json!({"column": "total", "count": 3, "nulls": 1, "nans": 0, "minimum": "-1.0", "maximum": "4.5", "mean": 2.0});
    assert_eq!(shell.json("describe s.blib t")[1], total);
    let lines = filtered(&shell, "describe s.blib t --columns state", "total < 3").0;
    assert_eq!(
        Vec::from_iter(lines.lines().nth(1).unwrap().split_whitespace()),
        ["state", "2", "0", "NJ", "NY"]
    );
}

#[test]
fn compare_exits_with_1_on_a_difference() {
    let shell = Shell::with_orders();
    shell.write("new.csv", "id,item,total\n2,milk,1.26\n1,tea,2.5\n3,bread,\n");
    assert!(shell.ok("compare s.blib:orders new.csv --key id --tolerance 0.01").starts_with("equal: 3 rows"));
    let (report, errors) = shell.run("compare s.blib:orders new.csv --key id", 1);
    let last = Vec::from_iter(report.lines().last().unwrap().split_whitespace());
    assert_eq!((last, errors.as_str()), (vec!["1", "2", "total", "1.25", "1.26"], ""));
    shell.fails("compare s.blib new.csv", 2, "s.blib:orders");
}
