//! Events, stream queries and capture for work by hand, on cudarc's contexts and streams.
//!
//! The `cuda` driver is built on these. None of them changes which context is current, and none panics on an old
//! driver.
//!
//! ```no_run
//! use cudag::primitives::{Event, StreamExt};
//! # fn main() -> Result<(), cudag::BoxError> {
//! let context = cudag::cudarc::driver::CudaContext::new(0)?;
//! let (first, second) = (context.new_stream()?, context.new_stream()?);
//! let start = Event::timed(&context)?.record(&first)?;
//! // ... work on `first` ...
//! let end = Event::timed(&context)?.record(&first)?;
//! second.wait_for(&end)?;
//! println!("{:?}", end.elapsed_since(&start)?);
//! # Ok(()) }
//! ```

mod capture;
mod event;
mod raw_event;
mod stream;

pub(crate) use capture::capture_info;
pub use capture::{Capture, CaptureMode, CaptureStatus, Graph, GraphExec};
pub use event::{Event, Recorded, Timed, Untimed};
pub(crate) use raw_event::RawEvent;
pub use stream::StreamExt;

/// The answer to a query. A failure is an error, and never `NotReady`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Readiness {
    /// The work has ended.
    Ready,
    /// It has not.
    NotReady,
}

impl Readiness {
    fn of(ready: bool) -> Self {
        if ready { Self::Ready } else { Self::NotReady }
    }
}
