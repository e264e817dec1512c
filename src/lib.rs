//! Runs DAGs of GPU tasks on CUDA streams, with only the events they need, or as captured CUDA graphs.
//!
//! Declare buffers and tasks in a [`Dag`], or [open](Dag::open) a graph file. A [`Runtime`] loads it as an
//! [`Executable`], whose [runs](Run) are ordered by what each task reads and writes.
//!
//! ```
//! use cudag::{Dag, Mode, Runtime};
//!
//! let mut dag = Dag::new();
//! let (x, output) = (dag.temp::<f32>("x", 4), dag.output::<f32>("output", 4));
//! dag.task("left").fill(x.range(..2), 1.0);
//! dag.task("right").fill(x.range(2..), 2.0);
//! dag.task("download").copy(x, output); // after both halves, which run side by side
//!
//! // `Runtime::cuda()?` is the GPU, and has the same type.
//! let mut exec = Runtime::sim(0).load(dag, Mode::Graph)?;
//! exec.submit()?.wait()?;
//! assert_eq!(exec.host(output)?, [1.0, 1.0, 2.0, 2.0]);
//! # Ok::<(), cudag::Error>(())
//! ```
//!
//! | For | See |
//! |---|---|
//! | Kernels, library calls and host tasks | [`TaskBuilder`] |
//! | Loops and branches | [`TaskBuilder::repeat`], [`TaskBuilder::branch`] |
//! | A cudarc program's own context, memory and streams | [`Runtime::on`], [`Dag::adopt`], [`Executable::submit_after`] |
//! | Modes, streams, threads and tuning | [`Options`], [`Executable::tune`] |
//! | Batch after batch, with several in flight | [`Pipeline`] |
//! | Why a task waits, and what ran when | [`Plan`], [`report`] |
//! | Graphs from and to petgraph | [`Dag::add_petgraph`], [`Dag::to_petgraph`], [`inspect::Inspector::to_petgraph`] |
//! | Events and capture by hand | [`primitives`] |
//!
//! The feature `cli`, on by default, builds the tool. `nccl` adds collectives, and `nvtx` names tasks in profilers.

#![warn(missing_debug_implementations)]

// Each module imports only from those above it.
mod base;

mod ptx;

mod dag;

mod format;

mod rewrite;

mod plan;

mod driver;

mod exec;

pub mod report;

#[cfg(feature = "cli")]
pub mod cli;
// The tool reaches the library by its public paths, as any other program does.
#[cfg(feature = "cli")]
extern crate self as cudag;

mod opaque;

pub use base::{Array, BoxError, DriverError, Element, Error, ErrorKind, Result, TensorMap, Type};
pub use cudarc;
pub use dag::{
    Access, Arg, Args, Bind, Buffer, BufferInfo, BufferSpec, Context, ContextSpec, Dag, Dims, Extent, Gemm, Init,
    Kernel, Launch, Loop, Param, Pitch, Role, Source, Spin, StoredTensor, Summary, Task, TaskBuilder, TaskInfo,
};
pub use driver::compile::CUDA_HEADER;
pub use driver::{Device, primitives};
pub use exec::{
    Batch, Call, Declared, DeclaredRange, Executable, Feeder, Finding, Host, Memory, NamedFile, Output, Outputs,
    OutsideEvent, Pipeline, Run, Runtime, Stats, StreamState, Timing, Trial, View, Warning,
};
#[cfg(feature = "nccl")]
pub use exec::{Communicator, Group, Reduce};
pub use format::{Format, OutputFile, Pattern, Safetensors};
pub use half;
pub use petgraph;
pub use plan::{Mode, Options, Plan, Streams, inspect};

/// The manual's samples run as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}
    #[doc = include_str!("../docs/launching.md")]
    mod launching {}
    #[doc = include_str!("../docs/loops.md")]
    mod loops {}
    #[doc = include_str!("../docs/pipelines.md")]
    mod pipelines {}
    #[doc = include_str!("../docs/several-gpus.md")]
    mod several_gpus {}
}
