//! Places less forgiving than a root shell on a roomy disk. Each is set up in a child of its own.
#![allow(unsafe_code)]

use std::fs::Permissions;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use boundlib::{Backend, Error, Library, Mode, OpenOptions};

use crate::child::fork;
use crate::faults::is_full;
use crate::model::{Content, Model, batch, identify, noise};
use crate::workload::Workload;

fn give_up_root() {
    const NOBODY: u32 = 65_534;
    // SAFETY: these calls take only numbers.
    unsafe { assert!(libc::geteuid() != 0 || (libc::setgid(NOBODY) == 0 && libc::setuid(NOBODY) == 0)) };
}

/// As Docker's default profile does.
fn deny_io_uring() {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_io_uring_setup as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which outlives the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program), 0);
    }
}

fn exercise(path: &Path) -> (Library, Model) {
    // Whatever `BOUNDLIB_IO` says, since falling back is what is tested.
    let mut options = OpenOptions::default();
    options.io = Some(Backend::Auto);
    let open = |mode| Library::open_with(path, mode, &options).unwrap();
    let (library, mut model) = (open(Mode::Create), Model::new());
    let mut workload = Workload::new(4);
    for _ in 0..25 {
        let change = workload.next(&model);
        change.predict(&mut model);
        change.apply(&library).unwrap();
    }
    let ids = Vec::from_iter(0..5000);
    library.write_batch("large", &batch("large", &ids)).unwrap().take(&[1, 900, 2000, 4999], None).unwrap();
    model.insert("large".into(), Content::Table(ids));
    identify(&open(Mode::Read), &[&model]).unwrap();
    assert_eq!(library.verify().unwrap().problems, []);
    (library, model)
}

#[test]
fn a_plain_user_without_io_uring_can_do_everything_on_a_disk_and_on_tmpfs() {
    for place in [std::env::temp_dir(), "/dev/shm".into()].into_iter().filter(|place| place.is_dir()) {
        let directory = tempfile::tempdir_in(place).unwrap();
        std::fs::set_permissions(&directory, Permissions::from_mode(0o777)).unwrap();
        fork(|| {
            give_up_root();
            deny_io_uring();
            assert_eq!(exercise(&directory.path().join("e.blib")).0.stats().io.backend, "threads");
        })
        .expect_success();
    }
}

#[test]
fn a_read_only_file_is_read_with_its_log_and_left_as_it_was() {
    let directory = tempfile::tempdir().unwrap();
    let (path, copy) = (directory.path().join("e.blib"), directory.path().join("copy.blib"));
    let (library, mut model) = exercise(&path);
    let table = library.write_batch("logged", &batch("logged", &[0])).unwrap();
    (1..4).for_each(|id| _ = table.append_batch(&batch("logged", &[id])).unwrap());
    model.insert("logged".into(), Content::Table(vec![0, 1, 2, 3]));
    std::fs::copy(&path, &copy).unwrap();
    std::fs::set_permissions(&copy, Permissions::from_mode(0o444)).unwrap();
    std::fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
    fork(|| {
        give_up_root();
        let library = Library::open(&copy, Mode::Read).unwrap();
        let info = library.info().unwrap();
        assert!(info.commit > info.checkpoint && library.verify().unwrap().ok);
        identify(&library, &[&model]).unwrap();
        let refusal = Library::open(&copy, Mode::Append).err();
        assert!(
            matches!(refusal, Some(Error::Io { source, .. }) if source.kind() == ErrorKind::PermissionDenied)
        );
    })
    .expect_success();
    assert!(std::fs::read(&path).unwrap() == std::fs::read(&copy).unwrap());
}

/// Mounts 4 MiB of tmpfs that only this process sees, if the system allows that.
fn mount_small(directory: &Path) -> bool {
    let target = std::ffi::CString::new(directory.as_os_str().as_bytes()).unwrap();
    // SAFETY: every pointer is null or to a string that outlives the call.
    unsafe {
        let (user, group, null) = (libc::geteuid(), libc::getegid(), std::ptr::null());
        let maps = [
            ("setgroups", "deny".into()),
            ("uid_map", format!("0 {user} 1")),
            ("gid_map", format!("0 {group} 1")),
        ];
        libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS) == 0
            && maps.iter().all(|(name, text)| std::fs::write(format!("/proc/self/{name}"), text).is_ok())
            && libc::mount(null, c"/".as_ptr(), null, libc::MS_REC | libc::MS_PRIVATE, null.cast()) == 0
            && libc::mount(
                c"tmpfs".as_ptr(),
                target.as_ptr(),
                c"tmpfs".as_ptr(),
                0,
                c"size=4m".as_ptr().cast(),
            ) == 0
    }
}

fn fill_and_recover(directory: &Path) {
    let path = directory.join("full.blib");
    let library = Library::open(&path, Mode::Create).unwrap();
    let table = library.write_batch("t", &batch("t", &[])).unwrap();
    library.write_blob("blob", noise(0, 600_000)).unwrap();
    // Another program takes all that is left.
    let mut hog = std::fs::File::create(directory.join("hog")).unwrap();
    while hog.write_all(noise(0, 4096)).is_ok() {}

    let failure = library.transaction(|| {
        table.append_batch(&batch("t", &[-1]))?;
        library.write_blob("more", noise(1, 1_000_000))
    });
    assert!(is_full(&failure.unwrap_err()));
    let mut ids = Vec::new();
    let error = loop {
        let more = Vec::from_iter(ids.len() as i64..ids.len() as i64 + 20);
        match table.append_batch(&batch("t", &more)) {
            Ok(_) => ids.extend(more),
            Err(error) => break error,
        }
    };
    assert!(is_full(&error), "{error}");
    library.remove("blob").unwrap();
    library.write_blob("less", noise(2, 100_000)).unwrap();
    library.close().unwrap();
    let model = [("t".into(), Content::Table(ids)), ("less".into(), Content::Blob(noise(2, 100_000).into()))];
    let library = Library::open(&path, Mode::Append).unwrap();
    identify(&library, &[&model.into()]).unwrap();
    assert_eq!(library.verify().unwrap().problems, []);
}

#[test]
fn on_a_really_full_file_system_a_transaction_rolls_back_and_a_member_can_be_removed() {
    let directory = tempfile::tempdir().unwrap();
    fork(|| match mount_small(directory.path()) {
        true => fill_and_recover(directory.path()),
        false => _ = rustix::io::write(std::io::stderr(), b"skipped: this user can't mount a small tmpfs\n"),
    })
    .expect_success();
}
