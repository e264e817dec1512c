//! The files that a DAG takes its data and its code from.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::dag::model::Code;
use crate::dag::{Dag, Init};
use crate::driver::compile::{CudaSource, users_headers};

/// A file that a DAG was read from, or that loading it reads: see [`Dag::files`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedFile {
    /// Where it is.
    pub path: PathBuf,
    /// The buffer that it gives its first contents. Without one, it holds kernel code or is included.
    pub buffer: Option<String>,
    /// The buffer's tensor, where the file is one that holds many.
    pub tensor: Option<String>,
    /// It is a graph file that is included, or the `init` that such a file gives a buffer which is bound.
    pub included: bool,
}

impl NamedFile {
    fn new(path: PathBuf) -> Self {
        Self { path, buffer: None, tensor: None, included: false }
    }
}

impl Dag {
    /// The files that its buffers and kernels come from, so that a program can keep from overwriting them.
    ///
    /// Those are the `.npy`, `.safetensors`, kernel and graph files that it names, and the headers that an `#include` line of CUDA
    /// C names, to any depth, where they lie beside their includer or in a folder that the kernel's options give.
    pub fn files(&self) -> Vec<NamedFile> {
        let inits = self.buffers.iter().filter_map(|decl| {
            let tensor = if let Init::Tensor(tensor) = &decl.init { Some(tensor.name.clone()) } else { None };
            Some(NamedFile { buffer: Some(decl.name.clone()), tensor, ..NamedFile::new(decl.init_file()?.to_owned()) })
        });
        let mut code = Vec::from_iter(self.kernels.iter().filter_map(|decl| decl.source.path.clone()));
        let mut searched = HashSet::new();
        for source in self.kernels.iter().map(|decl| &decl.source) {
            // Many kernels may share one long text.
            if let Code::Cuda(text) = &source.code
                && searched.insert((text.as_ptr(), &source.path, &source.options))
            {
                code.extend(users_headers(CudaSource { text, path: source.path.as_deref(), options: &source.options }));
            }
        }
        code.sort_unstable();
        code.dedup();
        let included =
            self.included_files.iter().map(|path| NamedFile { included: true, ..NamedFile::new(path.clone()) });
        inits.chain(code.into_iter().map(NamedFile::new)).chain(included).collect()
    }
}
