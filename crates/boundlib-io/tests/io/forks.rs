//! Forked children, and processes that are denied io_uring.
#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use boundlib_io::{Access, Backend, IoBuffer, IoOptions, LockKind, fork_generation, open};

use crate::{new_file, pattern, read, scratch};

struct Child(libc::pid_t);

fn fork(work: impl FnOnce()) -> Child {
    // SAFETY: the child runs only `work`, under an alarm, and leaves without unwinding further.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
        }
        Child(child)
    }
}

impl Child {
    fn expect_success(self) {
        let mut status = -1;
        // SAFETY: `status` is a valid place for the result.
        unsafe { libc::waitpid(self.0, &raw mut status, 0) };
        assert_eq!(status, 0);
    }
}

#[test]
fn a_child_reads_with_rings_threads_and_buffers_of_its_own() {
    let directory = scratch();
    for backend in [Backend::Auto, Backend::Threads] {
        let options = IoOptions { backend, access: Access::Direct, ..IoOptions::default() };
        let device = new_file(&directory.path().join(backend.to_string()), 1000, &options);
        let (for_io, mut for_arrow) = (pattern(0, 600), IoBuffer::for_arrow(1 << 20).unwrap());
        for_arrow.fill(9);
        let generation = fork_generation();
        fork(|| {
            assert_ne!(fork_generation(), generation);
            assert!(for_io.is_empty() && for_arrow[1000] == 9);
            drop(for_io);
            assert!(read(&*device.reopen().unwrap(), 0, 1000) == *pattern(0, 1000));
        })
        .expect_success();
        assert!(read(&*device, 0, 1000) == *pattern(0, 1000));
    }
}

#[test]
fn a_child_neither_releases_nor_keeps_its_parents_locks() {
    let directory = scratch();
    let path = directory.path().join("a");
    let observer = new_file(&path, 1, &IoOptions::default());
    let is_locked = || observer.locks().conflict(0..1, LockKind::Shared).unwrap().is_some();
    let locked = || {
        let device = open(&path, true, &IoOptions::default()).unwrap();
        assert!(device.locks().try_lock(0..1, LockKind::Exclusive).unwrap());
        device
    };
    let mut device = Some(locked());
    fork(|| device.take().unwrap().locks().unlock(0..1).unwrap()).expect_success();
    assert!(is_locked());
    drop(device);

    // The holder dies without unlocking, while a child of its own lives on.
    let (mut from_test, mut to_grandchild) = std::io::pipe().unwrap();
    fork(|| {
        std::mem::forget(locked());
        let (mut started, mut announce) = std::io::pipe().unwrap();
        fork(|| announce.write_all(&[0]).and_then(|()| from_test.read_exact(&mut [0])).unwrap());
        started.read_exact(&mut [0]).unwrap();
    })
    .expect_success();
    let still_locked = is_locked();
    to_grandchild.write_all(&[0]).unwrap();
    assert!(!still_locked);
}

/// Makes one system call fail in this process, as a container's seccomp profile does.
fn deny(call: libc::c_long) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
    // SAFETY: `program` and its filter outlive the calls.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program), 0);
    }
}

#[test]
fn denied_fast_paths_fall_back_with_a_reason() {
    let directory = scratch();
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter] {
        fork(|| {
            [call, libc::SYS_preadv2, 451].into_iter().for_each(deny);
            let path = directory.path().join(call.to_string());
            let device = new_file(&path, 1000, &IoOptions::default());
            assert!(read(&*device, 0, 1000) == *pattern(0, 1000));
            let mut block = pattern(0, 1);
            device.read(9, &mut block, boundlib_io::Purpose::Random).unwrap();
            assert!(*block == *pattern(9, 1));
            assert_eq!(device.stats().backend, "threads");
            let checks = boundlib_io::doctor::diagnose(&path, &Default::default()).unwrap().checks;
            let has_remedy = |name| checks.iter().any(|check| check.name == name && check.remedy.is_some());
            assert!(has_remedy("io_uring") && has_remedy("cache queries"));
            assert!(device.stats().fallback_reason.unwrap().contains("io_uring is"));
            assert!(
                open(&path, false, &IoOptions { backend: Backend::Uring, ..IoOptions::default() }).is_err()
            );
        })
        .expect_success();
    }
}
