//! From a [`Plan`](crate::Plan) and a driver to runs.
//!
//! Each module says what its job is, and imports only from those above it.

mod device;

mod closure;

mod program;

mod issue;

mod run;

mod api;

pub(crate) mod study;

#[cfg(test)]
mod tests;

pub use api::executable::{Executable, Stats};
pub use api::files::NamedFile;
pub use api::interop::OutsideEvent;
pub use api::pipeline::{Batch, Feeder, Output, Outputs, Pipeline};
#[cfg(feature = "nccl")]
pub use closure::collectives::{Communicator, Group, Reduce};
pub use closure::declared::{Declared, DeclaredRange};
pub use closure::library::StreamState;
pub use closure::scope::{Call, Host};
pub use closure::view::View;
pub use device::memory::Memory;
pub use device::runtime::Runtime;
pub use issue::progress::Timing;
pub use program::warnings::Warning;
pub use run::completion::Run;
pub use study::tune::Trial;
pub use study::verify::Finding;

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::base::{Error, ErrorKind, Result};
use crate::driver::ffi::IgnoreCaptures;

/// Closures' panics are caught and become errors, so a poisoned lock holds nothing half done that is used again.
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<std::thread::JoinHandle<()>> {
    let failed = |cause| Error::new(ErrorKind::OutOfMemory, format!("a thread could not be started: {cause}"));
    let work = move || {
        let _captures = IgnoreCaptures::of_other_threads();
        work();
    };
    std::thread::Builder::new().name(format!("cudag-{name}")).spawn(work).map_err(failed)
}
