//! What a forked child must not share with its parent.
//!
//! A child has one thread, so a mutex that another thread held stays locked for ever. Nothing here
//! waits on one.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU64};

static GENERATION: AtomicU64 = AtomicU64::new(0);
static FORKS_BEGUN: AtomicU64 = AtomicU64::new(0);
static FORKS_ENDED: AtomicU64 = AtomicU64::new(0);
static HOLDS: AtomicU64 = AtomicU64::new(0);
static SLOTS: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());
const VACANT: RawFd = -1;

thread_local! {
    static FORKS_OF_THREAD: Cell<u64> = const { Cell::new(0) };
}

/// A number that rises whenever the calling thread forks.
#[inline]
pub fn forks_of_thread() -> u64 {
    fork_generation();
    FORKS_OF_THREAD.get()
}

/// A number that is different in a forked child from what it was in the parent.
#[inline]
pub fn fork_generation() -> u64 {
    match GENERATION.load(Relaxed) {
        0 => watch_forks(),
        generation => generation,
    }
}

/// Racing threads may each install the handlers, which is harmless: a `Once` could be left running.
#[cold]
fn watch_forks() -> u64 {
    // SAFETY: the handlers that run in a child use only atomics and `close`, which are safe there.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) };
    GENERATION.fetch_max(1, SeqCst).max(1)
}

extern "C" fn before_fork() {
    FORKS_OF_THREAD.set(FORKS_OF_THREAD.get() + 1);
    FORKS_BEGUN.fetch_add(1, SeqCst);
    while HOLDS.load(SeqCst) > 0 {
        std::thread::yield_now();
    }
}

extern "C" fn after_fork() {
    FORKS_ENDED.fetch_add(1, SeqCst);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, SeqCst);
    HOLDS.store(0, SeqCst);
    FORKS_ENDED.store(FORKS_BEGUN.load(SeqCst), SeqCst);
    for slot in slots() {
        let descriptor = slot.descriptor.swap(VACANT, SeqCst);
        if descriptor != VACANT {
            // SAFETY: the slot owned it, and its `ParentOnlyFd` never uses it in a new generation.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// Makes forks wait, so that a child finds free any lock that is taken only under a hold. Holds are
/// brief, and never nest: the inner one would wait for a fork that waits for the outer.
pub(crate) struct ForkHold {
    /// Every fork so far has a number up to this one, and every later fork a higher one.
    pub forks: u64,
}

impl ForkHold {
    pub fn new() -> Self {
        fork_generation();
        loop {
            let hold = Self { forks: FORKS_ENDED.load(SeqCst) };
            HOLDS.fetch_add(1, SeqCst);
            if FORKS_BEGUN.load(SeqCst) == hold.forks {
                return hold;
            }
            drop(hold);
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    }
}

impl Drop for ForkHold {
    fn drop(&mut self) {
        HOLDS.fetch_sub(1, SeqCst);
    }
}

/// A link in a list that only grows.
struct Slot {
    descriptor: AtomicI32,
    next: AtomicPtr<Slot>,
}

fn slots() -> impl Iterator<Item = &'static Slot> {
    // SAFETY: every pointer in the list is null or a leaked `Slot`.
    let follow = |link: &AtomicPtr<Slot>| unsafe { link.load(Acquire).as_ref() };
    std::iter::successors(follow(&SLOTS), move |slot| follow(&slot.next))
}

fn claim_slot(descriptor: RawFd) -> &'static Slot {
    let claim = |slot: &&Slot| slot.descriptor.compare_exchange(VACANT, descriptor, SeqCst, Relaxed).is_ok();
    slots().find(claim).unwrap_or_else(|| {
        let slot: &Slot =
            Box::leak(Box::new(Slot { descriptor: descriptor.into(), next: AtomicPtr::default() }));
        let _ = SLOTS.fetch_update(SeqCst, SeqCst, |head| {
            slot.next.store(head, Release);
            Some(ptr::from_ref(slot).cast_mut())
        });
        slot
    })
}

/// A descriptor that every forked child closes as it starts.
pub(crate) struct ParentOnlyFd {
    slot: &'static Slot,
    generation: u64,
}

impl ParentOnlyFd {
    pub fn open(mut open: impl FnMut() -> io::Result<OwnedFd>) -> io::Result<Self> {
        let generation = fork_generation();
        loop {
            let ended = FORKS_ENDED.load(SeqCst);
            let opened = Self { slot: claim_slot(open()?.into_raw_fd()), generation };
            // A child forked between the opening and the claim would keep the descriptor.
            if FORKS_BEGUN.load(SeqCst) <= ended {
                return Ok(opened);
            }
            std::thread::yield_now();
        }
    }

    /// The descriptor, or `None` in a forked child.
    pub fn get(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: in its own generation the slot holds the open descriptor until `self` is dropped.
        (self.generation == fork_generation())
            .then(|| unsafe { BorrowedFd::borrow_raw(self.slot.descriptor.load(Relaxed)) })
    }
}

impl Drop for ParentOnlyFd {
    fn drop(&mut self) {
        if let Some(descriptor) = self.get().map(|descriptor| descriptor.as_raw_fd()) {
            self.slot.descriptor.store(VACANT, SeqCst);
            // SAFETY: the descriptor was owned by the slot, which has just given it up.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// A static that a forked child makes afresh, leaving the parent's untouched.
pub(crate) struct PerProcess<T>(AtomicPtr<(u64, T)>);

impl<T: Default + Sync + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn get(&self) -> &'static T {
        let generation = fork_generation();
        loop {
            let current = self.0.load(Acquire);
            // SAFETY: the pointer is null or a leaked box.
            match unsafe { current.as_ref() } {
                Some((made_in, value)) if *made_in == generation => return value,
                _ => {
                    let fresh = Box::into_raw(Box::new((generation, T::default())));
                    let _ = self.0.compare_exchange(current, fresh, AcqRel, Acquire);
                }
            }
        }
    }
}
