//! A reader on another host than the writer, with a cache that lags and locks that say less.

use boundlib::Mode;
use boundlib_io::sim::SimDisk;

use crate::device::Quirky;
use crate::model::batch;
use crate::open;

#[test]
fn a_reader_on_a_network_file_system_follows_every_commit() {
    for client in [Quirky::on_nfs, Quirky::on_smb] {
        let disk = SimDisk::new();
        let writer = open(&disk, Mode::Append).unwrap();
        let table = writer.write_batch("t", &batch("t", &[0])).unwrap();
        let reader = client(&disk).open(Mode::Read).unwrap();
        for id in 1..40 {
            table.append_batch(&batch("t", &[id])).unwrap();
            assert!(reader.refresh().unwrap() && !reader.refresh().unwrap());
            assert_eq!(reader.table("t").unwrap().len().unwrap(), id as u64 + 1);
        }
    }
}
