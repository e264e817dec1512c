//! Runs DAGs of GPU tasks on CUDA streams, with only the events they need, or as captured CUDA graphs.

mod error;

mod dag;

mod format;

mod plan;

mod driver;

mod exec;

pub mod report;

pub use cudarc;
pub use dag::{
    Access, Arg, Args, Array, Buffer, BufferInfo, BufferSpec, Context, ContextSpec, Dag, Dims, Element, Extent, Gemm,
    Init, Kernel, Launch, Param, Pitch, Role, Source, Spin, Summary, Task, TaskBuilder, Type,
};
pub use driver::cuda::CUDA_HEADER;
pub use driver::{Device, primitives};
pub use error::{BoxError, DriverError, Error, ErrorKind, Result};
pub use exec::{
    Batch, Call, Executable, Feeder, Finding, Host, Memory, Output, Outputs, OutsideEvent, Pipeline, Run, Runtime,
    Stats, StreamState, Timing, Trial, View,
};
#[cfg(feature = "nccl")]
pub use exec::{Communicator, Group, Reduce};
pub use format::{Format, OutputFile, Pattern};
pub use half;
pub use plan::{Mode, Options, Plan, Streams, inspect};

/// The manual's samples run as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}
    #[doc = include_str!("../docs/pipelines.md")]
    mod pipelines {}
    #[doc = include_str!("../docs/several-gpus.md")]
    mod several_gpus {}
}
