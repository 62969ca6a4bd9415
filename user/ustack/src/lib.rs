// SPDX-License-Identifier: MIT
//! Call paths, lock waits and probes from Linux's deferred user stacks.
//!
//! Records come from the running kernel ([`live`]) or a file ([`input`]) and go into a
//! [`Session`], which joins samples to their stacks and counts them by *address*. Names are
//! given only when a [`Snapshot`] is taken, so a late name can neither split nor lose a count.
//!
//! ```no_run
//! use ustack::{input, output, Key, Mode, Namer, Session, Snapshot, Stop};
//!
//! let mut session = Session::new(Mode::Count);
//! input::read("perf.data".as_ref(), &mut session, &Stop::default())?;
//! let mut namer = Namer::default();
//! let snapshot = Snapshot::take(&session, &mut namer, &[Key::Stack]);
//! output::folded::write(&snapshot, &namer, &mut std::io::stdout())?;
//! # anyhow::Ok(())
//! ```

pub mod address;
pub mod annotate;
mod bytes;
pub mod cgroups;
mod code;
mod cuts;
pub mod diff;
pub mod doctor;
pub mod dump;
pub mod functions;
pub mod input;
mod intern;
pub mod live;
pub mod locks;
pub mod output;
pub mod perf;
mod pprof;
mod procfs;
pub mod profile;
pub mod selection;
pub mod session;
pub mod snapshot;
mod stop;
pub mod summary;
pub mod symbols;
pub mod text;

pub use session::{Mode, Session, Timing};
pub use snapshot::{Key, Snapshot};
pub use stop::Stop;
pub use symbols::Namer;
