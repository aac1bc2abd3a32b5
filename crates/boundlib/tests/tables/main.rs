//! Tables through the public API.

mod categories;
mod filters;
mod filters_model;
mod generate;
mod keys;
mod keys_model;
mod layers;
mod model;
mod packed;
mod space;

use boundlib::{Library, Mode, OpenOptions};
use boundlib_io::sim::SimDisk;

fn open(disk: &SimDisk, mode: Mode) -> Library {
    Library::on_device(disk.handle(), "test.blib", mode, &OpenOptions::default()).unwrap()
}

/// Every block is exactly one of live, waiting or free, and each member knows its own count.
fn audit(library: &Library) {
    let (spans, info) = (library.block_map().unwrap(), library.info().unwrap());
    let mut end = 0;
    for span in &spans {
        assert_eq!(span.start, end, "a gap or an overlap before {span:?}");
        end += span.blocks;
    }
    assert_eq!(end, info.total_blocks);
    for member in info.members.iter().filter(|_| info.commit == info.checkpoint) {
        let owned = spans.iter().filter(|span| span.owner == boundlib::Owner::Member(member.name.clone()));
        assert_eq!(owned.map(|span| span.blocks).sum::<u64>(), member.blocks, "{}", member.name);
    }
}
