//! Usage logs and FTP transfer logs. Whatever is read must add up to a report, in every form.
#![no_main]

use boundlib_usage::report::{Options, Reporter, SectionName};

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    let mut options = Options::default();
    options.by = ["user", "peer", "job", "day", "month"][log.len() % 5].parse().unwrap();
    (options.price_per_mb, options.ftp_cpu_ms_per_mb) = (Some(0.5), Some(2.0));
    let mut reporter = Reporter::new(options);
    if reporter.read("log", log).is_ok() {
        let report = reporter.finish().expect("a report");
        let out = &mut std::io::sink();
        let written = match log.len() % 4 {
            0 => report.write_json(out),
            1 => report.write_html(None, out),
            2 => report.write_table(None, out),
            _ => report.write_csv(SectionName::Chargeback, out),
        };
        written.expect("a sink takes anything");
    }
});
