//! How the executor behaves, through the public API. The same bodies run on `sim` and, with `--ignored`, on a GPU.
//!
//! The GPU tests have `on_gpu` in their names, and run from the root of the repository. Those that also have `soak`
//! are long, and are meant to run one at a time.

#[macro_use]
mod support;

mod random;
mod soak;
