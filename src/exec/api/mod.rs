//! What a program calls: the executable, pipelines, and meeting the caller's streams.

pub(crate) mod data;
pub(crate) mod executable;
pub(crate) mod files;
pub(crate) mod interop;
pub(crate) mod pipeline;
mod raw;
mod swap;
