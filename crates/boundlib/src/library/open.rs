//! Opening and creating libraries.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boundlib_io::{BLOCK_BYTES, Device, RESERVED_BLOCKS, fork_generation};

use super::Library;
use super::handle::Handle;
use super::numbering::Numbering;
use super::observer::Observed;
use super::recover::{self, Token};
use super::tenure::wait_for_lease;
use super::writer::{Writer, closed};
use crate::error::{Error, Result};
use crate::options::{Mode, OpenOptions, Refresh, Settings};
use crate::state::{Origin, Snapshot, State, fork};
use crate::store::root::{ROOT_A, ROOT_B, Root, Roots, not_a_library, unknown_features};
use crate::store::{Durable, Lease, Pager, Volatile, random};

fn blank_root() -> Result<Root> {
    let library_id = (u128::from(random()?) << 64 | u128::from(random()?)).to_le_bytes();
    Ok(Root {
        library_id,
        end: RESERVED_BLOCKS,
        written: RESERVED_BLOCKS,
        writer_id: random()?,
        ..Root::default()
    })
}

pub(super) fn format(device: &dyn Device) -> io::Result<()> {
    format_around(device, RESERVED_BLOCKS)
}

/// An empty library that counts the blocks below `end` as in use, for its first commit to point to.
pub(crate) fn format_around(device: &dyn Device, end: u64) -> io::Result<()> {
    let mut root = Root { end, written: end, ..blank_root()? }.encode();
    root.resize(BLOCK_BYTES, 0);
    device.resize(device.size_blocks()?.max(end))?;
    device.write(&[(ROOT_A, &root), (ROOT_B, &root)])
}

/// Makes a library of a file with no bytes, unless another handle does so first.
fn format_if_empty(pager: &Arc<Pager>, timeout: Option<Duration>) -> Result<()> {
    let lease = Lease::new(pager.clone());
    // A handle that is doing so has sized the file before it has written the roots.
    if pager.size_blocks()? > 0 && (Roots::read(pager).is_ok() || !lease.is_held_elsewhere()?) {
        return Ok(());
    }
    wait_for_lease(&lease, pager.name(), timeout, || ())?;
    let formatted = pager.size_blocks().and_then(|blocks| match blocks {
        0 => format(pager.device().as_ref())
            .map_err(|source| Error::io(format!("can't create {}", pager.name()), source)),
        _ => Ok(()),
    });
    pager.device().pause_writing();
    lease.give_up(None);
    formatted
}

pub(super) fn open_device(path: &Path, mode: Mode, settings: &Settings) -> Result<Arc<dyn Device>> {
    let failed = |verb: &str, source| Error::io(format!("can't {verb} {}", path.display()), source);
    let size_bytes = std::fs::metadata(path).ok().map(|metadata| metadata.len());
    if mode == Mode::Create || (mode != Mode::Read && size_bytes.is_none()) {
        match boundlib_io::create_set(path, &settings.io, &settings.volumes, |device| format(&*device)) {
            Err(source) if mode == Mode::Create || source.kind() != io::ErrorKind::AlreadyExists => {
                return Err(failed("create", source));
            }
            _ => {}
        }
    }
    let device = boundlib_io::open_set(path, mode != Mode::Read, &settings.io, &settings.volumes)
        .map_err(|source| failed("open", source))?;
    // Only a file with no bytes at all, as temporary files start out, may be made a library.
    match size_bytes {
        Some(size_bytes) if size_bytes > 0 && size_bytes < BLOCK_BYTES as u64 => {
            Err(not_a_library(&path.display().to_string()))
        }
        _ => Ok(device),
    }
}

impl Library {
    /// Opens a library with the default options. Any number of handles and processes may have it open for
    /// writing, and take turns.
    pub fn open(path: impl AsRef<Path>, mode: Mode) -> Result<Library> {
        Library::open_with(path, mode, &OpenOptions::default())
    }

    /// Opens a library with these options.
    pub fn open_with(path: impl AsRef<Path>, mode: Mode, options: &OpenOptions) -> Result<Library> {
        let path = path.as_ref();
        Library::open_file(path, mode, options).inspect_err(|error| {
            if let Some(observed) = Observed::start("", Some(&std::path::absolute(path).unwrap_or_default()))
            {
                observed.finish(None, Some(error));
            }
        })
    }

    fn open_file(path: &Path, mode: Mode, options: &OpenOptions) -> Result<Library> {
        let settings = options.resolve()?;
        if options.at.is_some() && mode != Mode::Read {
            return Err(Error::Invalid("a tag can only be read. Open it for reading, or restore it.".into()));
        }
        let pager = Pager::new(
            open_device(path, mode, &settings)?,
            &path.display().to_string(),
            settings.cache_bytes,
        );
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Library::start(pager, Origin { path: Some(path), policy: &Durable }, mode, &settings)
    }

    /// A library on any device, such as a simulated disk. An empty device is formatted, unless `mode` is `Read`.
    /// This is for the project's own crates and tests, and not a stable interface.
    #[doc(hidden)]
    pub fn on_device(
        device: Arc<dyn Device>,
        name: &str,
        mode: Mode,
        options: &OpenOptions,
    ) -> Result<Library> {
        let settings = options.resolve()?;
        let origin = Origin { path: None, policy: &Durable };
        Library::start(Pager::new(device, name, settings.cache_bytes), origin, mode, &settings)
    }

    /// A library with no log, roots or flushes, which ends with its handle.
    pub(super) fn temporary(device: Arc<dyn Device>, name: &str, options: &OpenOptions) -> Result<Library> {
        let settings = options.resolve()?;
        let origin = Origin { path: None, policy: &Volatile };
        Library::start(Pager::new(device, name, settings.cache_bytes), origin, Mode::Append, &settings)
    }

    /// Opens, for reading, the commit that [`Snapshot::token`] named.
    pub fn open_snapshot(token: &[u8], options: &OpenOptions) -> Result<Library> {
        let (token, settings) = (Token::decode(token)?, options.resolve()?);
        let name = token.path.display().to_string();
        let pager = Pager::new(open_device(&token.path, Mode::Read, &settings)?, &name, settings.cache_bytes);
        let origin = Arc::new(Origin { path: Some(token.path.clone()), policy: &Durable });
        let state = token.open(&pager, &origin).map_err(|error| error.in_library(&name))?;
        Ok(Library::reading(state, Refresh::Manual))
    }

    /// A read-only library that stays at this handle's last commit, and holds its space until it is closed.
    pub fn at_last_commit(&self) -> Result<Library> {
        let handle = self.handle()?;
        handle.current()?;
        // Held until the new handle has a pin of its own, whatever other threads refresh meanwhile.
        let last = handle.published.get().ok_or_else(|| closed(self.name()))?;
        // What has no token can't be opened again.
        last.token()?;
        Ok(Library::reading(fork::inherit(last.state())?, Refresh::Manual))
    }

    pub(crate) fn reading(state: State, refreshes: Refresh) -> Library {
        let (pager, origin) = (state.pager.clone(), state.origin.clone());
        Library::new(&pager, origin, Handle::reading(Snapshot::new(state), refreshes))
    }

    fn start(pager: Arc<Pager>, origin: Origin, mode: Mode, settings: &Settings) -> Result<Library> {
        let origin = Arc::new(origin);
        let in_library = |error: Error| error.in_library(pager.name());
        if mode == Mode::Read {
            let state = recover::newest(&pager, &origin, None).map_err(in_library)?;
            let state = state.ok_or_else(|| not_a_library(pager.name()))?;
            return Ok(match &settings.at {
                Some(tag) => Library::reading(Snapshot::new(state).at_tag(tag)?, Refresh::Manual),
                None => Library::reading(state, settings.refresh),
            });
        }
        let checkpoint = if !origin.policy.is_recorded() {
            recover::at_checkpoint(&pager, &origin, blank_root()?, None)
        } else {
            format_if_empty(&pager, settings.timeout)?;
            recover::newest_checkpoint(&pager, &origin, None, &|| pager.flush()).map_err(in_library)?
        };
        if checkpoint.root.write_features != 0 {
            return Err(unknown_features(pager.name(), "write to", checkpoint.root.write_features));
        }
        let numbering = Arc::new(Numbering::default());
        let (writer, published) =
            Writer::open(checkpoint, numbering.clone(), settings.timeout).map_err(in_library)?;
        let opened = published.get().ok_or_else(|| closed(pager.name()))?;
        numbering.refreshed(opened.commit_number());
        let handle = Handle {
            generation: fork_generation(),
            published,
            writer: Some(writer.clone()),
            refreshes: settings.refresh,
            refreshing: Mutex::new(()),
            numbering,
        };
        let library = Library::new(&pager, origin, handle);
        if mode == Mode::Overwrite {
            writer.doom(opened.names()?);
        }
        Ok(library)
    }
}
