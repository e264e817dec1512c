//! CUDA C to PTX and a cubin, through a cache on disk. It needs NVRTC, but no GPU, no driver and no context.
//!
//! [`nvrtc`] finds the compiler and calls it, [`headers`] holds what NVRTC lacks of the host's headers, [`includes`]
//! finds the files that a source may read, and [`cache`] keeps the results. `assemble` takes PTX to a cubin.

mod assemble;
mod cache;
mod headers;
mod includes;
mod nvrtc;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use assemble::{assemble, assembler_options};
pub use headers::CUDA_HEADER;
pub(crate) use includes::users_headers;
use includes::{SearchPath, encoding_advice};
use nvrtc::{Compiler, Output, Request};

use super::{Entries, Image};
use crate::base::{Error, ErrorKind, Result};

/// One translation unit of CUDA C.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct CudaSource<'a> {
    pub text: &'a str,
    /// Where the text came from: messages name it, and includes are looked for beside it.
    pub path: Option<&'a Path>,
    /// NVRTC's options.
    pub options: &'a [String],
}

/// What a source compiles to. It is cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Compiled {
    pub ptx: Arc<str>,
    /// Empty where the architecture is a virtual one, such as `compute_80`, or its cubin would not run on the target.
    pub cubin: Arc<[u8]>,
    pub entries: Arc<Entries>,
}

impl Compiled {
    /// What to load: the cubin if there is one, since PTX fails wherever NVRTC is newer than the driver.
    pub fn image(&self) -> Image<'_> {
        if self.cubin.is_empty() { Image::Ptx(&self.ptx) } else { Image::Binary(&self.cubin) }
    }
}

/// Compiles for the compute capability `target`, unless the options name an architecture.
///
/// Any number of threads may call it at once. A hit in the cache reads one file, and the headers that the text includes.
pub(crate) fn compile(source: CudaSource<'_>, target: (u32, u32)) -> Result<Compiled> {
    compile_entries(source, &[], target)
}

/// The same, for a module that is to hold all of `entries`, which instantiates the templates among them. An entry that
/// does not exist is no error until it is [looked up](Entries::find), so that the error goes to whoever asked for it.
pub(crate) fn compile_entries(source: CudaSource<'_>, entries: &[&str], target: (u32, u32)) -> Result<Compiled> {
    let unit = Unit::new(source, target)?;
    // A plain name is looked for afterwards, so that the code does not depend on which of its kernels are used.
    let mut names = Vec::from_iter(entries.iter().copied().filter(|entry| entry.contains(['<', ':'])));
    names.sort_unstable();
    names.dedup();
    let mut lowered = BTreeMap::new();
    let output = match unit.build(&names) {
        Err(error) if error.kind() == ErrorKind::Invalid && !names.is_empty() => {
            // A mistake in the source itself is no entry's fault.
            unit.build(&[])?;
            lowered.extend(unit.refused(&names).into_iter().map(|(name, objection)| (name, Err(objection))));
            names.retain(|name| !lowered.contains_key(*name));
            unit.build(&names)?
        }
        built => built?,
    };
    lowered.extend(names.into_iter().map(String::from).zip(output.symbols.into_iter().map(Ok)));
    let mut entries = Entries::of(Image::Ptx(&output.ptx)).unwrap_or_default();
    entries.lowered = lowered;
    let usable = architecture(source.options).is_none_or(|named| cubin_runs_on(named, target));
    let cubin = if usable { output.cubin.into() } else { Arc::default() };
    Ok(Compiled { ptx: output.ptx.into(), cubin, entries: Arc::new(entries) })
}

/// A source, with all that is settled before it is compiled.
struct Unit<'a> {
    compiler: &'static Compiler,
    search: SearchPath<'a>,
    source: CudaSource<'a>,
    options: Vec<String>,
}

impl<'a> Unit<'a> {
    fn new(source: CudaSource<'a>, target: (u32, u32)) -> Result<Self> {
        let compiler = Compiler::for_target(target)?;
        let (search, mut options) = (SearchPath::new(source, &compiler.include_folders), source.options.to_vec());
        if architecture(&options).is_none() {
            options.push(format!("--gpu-architecture={}", compiler.architecture));
        }
        options.extend(search.added().map(|folder| format!("--include-path={}", folder.display())));
        Ok(Self { compiler, search, source, options })
    }

    fn build(&self, names: &[&str]) -> Result<Output> {
        self.with_request(names, |request| {
            let cached = self.cache_file(request);
            if let Some(output) = cached.as_deref().and_then(cache::read) {
                return Ok(output);
            }
            let output = self
                .compiler
                .run(request)
                .map_err(|error| encoding_advice(self.source).into_iter().fold(error, Error::advise))?;
            // A header that changed meanwhile may have been read in either state.
            let unchanged = cached.filter(|file| self.cache_file(request).as_ref() == Some(file));
            if let Some(Err(error)) = unchanged.map(|file| cache::write(&file, &output)) {
                tracing::debug!(%error, "the kernel cache could not be written");
            }
            Ok(output)
        })
    }

    fn with_request<R>(&self, names: &[&str], work: impl FnOnce(&Request<'_>) -> R) -> R {
        let file = self.source.path.unwrap_or(Path::new("kernel.cu")).to_string_lossy();
        let headers = self.search.built_in_headers();
        work(&Request { text: self.source.text, file: &file, options: &self.options, headers: &headers, names })
    }

    fn cache_file(&self, request: &Request<'_>) -> Option<PathBuf> {
        cache::file(&(&self.compiler.identity, request, self.search.fingerprint(request.headers)?))
    }

    /// Those of `names` that do not compile, each with the compiler's objection. They are found by halving.
    fn refused(&self, names: &[&str]) -> Vec<(String, String)> {
        match (self.build(names), names) {
            (Ok(_), _) | (_, []) => Vec::new(),
            (Err(error), [name]) => vec![(name.to_string(), error.to_string())],
            (Err(_), _) => names.chunks(names.len().div_ceil(2)).flat_map(|half| self.refused(half)).collect(),
        }
    }
}

/// Every value that `options` give to the option of these names, in any of the ways that NVRTC takes.
fn values_of<'a>(options: &'a [String], names: [&'a str; 2]) -> impl Iterator<Item = &'a str> {
    options.iter().enumerate().filter_map(move |(at, option)| {
        let rest = names.iter().find_map(|name| option.trim_start().strip_prefix(name))?;
        let value = rest.trim_start().trim_start_matches('=').trim();
        if value.is_empty() { options.get(at + 1).map(String::as_str) } else { Some(value) }
    })
}

/// The architecture that the options ask for, such as `sm_80`.
fn architecture(options: &[String]) -> Option<&str> {
    values_of(options, ["-arch", "--gpu-architecture"]).last()
}

/// A cubin runs only on GPUs of its own major version, whose minor one is at least its own.
fn cubin_runs_on(architecture: &str, (major, minor): (u32, u32)) -> bool {
    let number = architecture.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u32>();
    number.is_ok_and(|number| number / 10 == major && number % 10 <= minor)
}
