//! What kind of file system a file is on, as far as that changes how a library must use it.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

/// The kinds that need more care than a local disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileSystem {
    Local,
    /// tmpfs, which has no cache to bypass.
    Memory,
    /// Its files have no cached pages of their own: those belong to the layer beneath.
    Overlay,
    Nfs,
    Smb,
    Fuse,
    /// Another that hosts share, with caches that it keeps coherent.
    Cluster,
}

/// FUSE file systems that pass locks on to their servers, or that only one host can mount.
const FUSE_WITH_SAFE_LOCKS: [&str; 6] =
    ["fuseblk", "fuse.fuse-overlayfs", "fuse.glusterfs", "fuse.ceph-fuse", "fuse.juicefs", "fuse.mfs"];

/// From nfs(5), mount.cifs(8), mount.lustre(8) and gfs2(5).
const LOCAL_LOCK_OPTIONS: [&str; 6] =
    ["nolock", "local_lock=all", "local_lock=posix", "nobrl", "localflock", "localflocks"];

impl FileSystem {
    /// The numbers are those of statfs(2), and of Lustre's and BeeGFS's own headers.
    pub fn of(file: &File) -> FileSystem {
        match rustix::fs::fstatfs(file).map(|system| system.f_type as u32) {
            Ok(0x0102_1994) => FileSystem::Memory,
            Ok(0x794c_7630) => FileSystem::Overlay,
            Ok(0x6969) => FileSystem::Nfs,
            Ok(0xfe53_4d42 | 0xff53_4d42) => FileSystem::Smb,
            Ok(0x6573_5546) => FileSystem::Fuse,
            Ok(0x0bd0_0bd0 | 0x0116_1970 | 0x1983_0326) => FileSystem::Cluster,
            _ => FileSystem::Local,
        }
    }

    /// Whether this host's cache may hold blocks, or a size, that another host has changed since.
    pub fn may_be_stale(self) -> bool {
        matches!(self, FileSystem::Nfs | FileSystem::Smb)
    }

    fn may_be_shared(self) -> bool {
        !matches!(self, FileSystem::Local | FileSystem::Memory | FileSystem::Overlay)
    }
}

/// A line of /proc/self/mountinfo.
pub(crate) struct Mount {
    pub kind: String,
    options: String,
}

impl Mount {
    pub fn of(file: &File) -> Option<Mount> {
        let device = file.metadata().ok()?.dev();
        let device = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).unwrap_or_default();
        let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")).map(str::trim);
        let mounts = fs::read("/proc/self/mountinfo").ok()?;
        let is_ours = |line: &&str| line.split(' ').next() == id || line.split(' ').nth(2) == Some(&device);
        Mount::parse(String::from_utf8_lossy(&mounts).lines().find(is_ours)?)
    }

    fn parse(line: &str) -> Option<Mount> {
        let mut fields = line.split_once(" - ")?.1.split(' ');
        Some(Mount { kind: fields.next()?.into(), options: fields.nth(1)?.into() })
    }

    /// Why other hosts don't see the locks taken here, if they don't.
    fn local_locks(&self) -> Option<String> {
        let kind = &self.kind;
        if let Some(option) = self.options.split(',').find(|option| LOCAL_LOCK_OPTIONS.contains(option)) {
            return Some(format!("this {kind} file system is mounted with `{option}`"));
        }
        let is_fuse = kind.starts_with("fuse") && !FUSE_WITH_SAFE_LOCKS.contains(&kind.as_str());
        (is_fuse || kind == "beegfs").then(|| format!("this file system is {kind}"))
    }
}

/// Fails where a writer on another host would not see this one's locks, so that both would write.
pub(crate) fn check_shared_locks(file: &File) -> io::Result<()> {
    if !FileSystem::of(file).may_be_shared() {
        return Ok(());
    }
    Mount::of(file).and_then(|mount| mount.local_locks()).map_or(Ok(()), |cause| Err(refusal(&cause)))
}

fn refusal(cause: &str) -> io::Error {
    let message = format!(
        "{cause}, so other hosts may not see its locks, and two that wrote at once would lose commits. Use a \
         file system with shared locks; or, if one host alone writes here, set BOUNDLIB_SINGLE_HOST=1"
    );
    io::Error::new(io::ErrorKind::Unsupported, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_whose_locks_stay_on_the_host_are_recognised() {
        for (mount, cause) in [
            ("nfs4 nas:/x rw,vers=4.2,hard,local_lock=none,addr=10.0.0.1", None),
            ("nfs nas:/x rw,vers=3,local_lock=flock", None),
            ("nfs nas:/x rw,vers=3,nolock,local_lock=all", Some("`nolock`")),
            ("nfs4 nas:/x rw,local_lock=posix", Some("`local_lock=posix`")),
            ("cifs //nas/x rw,vers=3.1.1,cache=strict", None),
            ("cifs //nas/x rw,vers=3.1.1,nobrl", Some("`nobrl`")),
            ("lustre mgs@tcp:/x rw,flock", None),
            ("lustre mgs@tcp:/x rw,localflock", Some("`localflock`")),
            ("fuse.sshfs me@nas: rw,user_id=0", Some("fuse.sshfs")),
            ("fuse mountpoint-s3 rw,user_id=0", Some("is fuse")),
            ("fuse.glusterfs nas:/x rw", None),
            ("fuseblk /dev/sdb1 rw", None),
        ] {
            let found = Mount::parse(&format!("36 25 0:52 / /mnt/nolock rw shared:1 - {mount}")).unwrap();
            match (found.local_locks(), cause) {
                (Some(found), Some(cause)) => assert!(found.contains(cause), "{found}"),
                (found, cause) => assert_eq!(found.as_deref(), cause, "{mount}"),
            }
        }
    }
}
