//! How much memory this process could still use.

use std::fs;
use std::path::Path;

/// Memory that can be had without swapping, within the limits of every enclosing control group.
pub fn free_memory_bytes() -> u64 {
    let machine = field(Path::new("/proc/meminfo"), "MemAvailable:").map(|kib| kib.saturating_mul(1024));
    let machine = machine.unwrap_or_else(|| {
        let info = rustix::system::sysinfo();
        (info.freeram as u64).saturating_mul(info.mem_unit.into())
    });
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    group_room(Path::new("/sys/fs/cgroup"), &membership).map_or(machine, |room| room.min(machine))
}

/// The least room under any limit, counting a group's inactive file cache as room.
fn group_room(root: &Path, membership: &str) -> Option<u64> {
    let rooms = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        // Past `memory.high` a process is not killed, but throttled almost to a halt.
        let (root, limits, usage, cache): (_, &[&str], _, _) = if controllers.is_empty() {
            (root.to_path_buf(), &["memory.max", "memory.high"], "memory.current", "inactive_file")
        } else if controllers.split(',').any(|controller| controller == "memory") {
            (root.join("memory"), &["memory.limit_in_bytes"], "memory.usage_in_bytes", "total_inactive_file")
        } else {
            return None;
        };
        let room = |group: &Path| {
            let directory = root.join(group);
            let limit = limits.iter().filter_map(|limit| number(&directory.join(limit))).min()?;
            let cache = field(&directory.join("memory.stat"), cache).unwrap_or(0);
            Some(limit.saturating_sub(number(&directory.join(usage))?.saturating_sub(cache)))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room).min()
    });
    rooms.min()
}

fn number(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn field(path: &Path, name: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

/// Whether data of this size is worth caching: it would leave two thirds of the free memory free.
pub fn fits_easily(size_bytes: u64) -> bool {
    // Asking costs more than reading a few blocks.
    size_bytes <= 1 << 20 || size_bytes <= free_memory_bytes() / 3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_enclosing_group_wins() {
        let root = tempfile::tempdir().unwrap();
        let put = |name: &str, text: &str| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        put("a/b/memory.max", "max\n");
        put("a/b/memory.current", "10\n");
        assert_eq!(group_room(root.path(), "0::/a/b\n"), None);
        put("a/memory.max", "1000\n");
        put("a/memory.current", "900\n");
        put("a/memory.stat", "anon 600\ninactive_file 300\n");
        assert_eq!(group_room(root.path(), "0::/a/b\n"), Some(400));
        put("a/b/memory.high", "300\n");
        assert_eq!(group_room(root.path(), "0::/a/b\n"), Some(290));
        put("memory/memory.limit_in_bytes", "500\n");
        put("memory/memory.usage_in_bytes", "450\n");
        assert_eq!(group_room(root.path(), "4:cpu,memory:/docker/1\n0::/a/b\n"), Some(50));
    }
}
