//! From a [`Dag`](crate::Dag) to a [`Plan`]: pure, deterministic passes.

pub(crate) mod model;
mod options;

pub use model::Plan;
pub use options::{Mode, Options, Streams};
