//! The graph, kernel, `.npy` and `.safetensors` files that a graph names.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::survey::Survey;
use crate::base::{Array, Error, Result, Type};
use crate::dag::{Dag, Source, StoredTensor};
use crate::format::{Format, Safetensors, extension, folder_of, limits, npy, parse, regular_file, text};

pub(super) struct Files {
    /// That of the graph file that is being read.
    folder: PathBuf,
    survey: Survey,
    /// Several kernels often share one file.
    sources: HashMap<PathBuf, Source>,
    kernel_bytes: u64,
    /// So do many buffers.
    headers: HashMap<PathBuf, Result<Safetensors>>,
}

impl Files {
    pub fn new(folder: &Path, survey: Survey) -> Self {
        Self { folder: folder.to_owned(), survey, sources: HashMap::new(), kernel_bytes: 0, headers: HashMap::new() }
    }

    pub fn kernel(&mut self, name: &str) -> Result<Source> {
        let place = self.place(name);
        let kind = extension(&place);
        if !["cu", "ptx", "cubin", "fatbin"].contains(&kind.as_str()) {
            return Err(Error::invalid(format!("`{name}` must end in .cu, .ptx, .cubin or .fatbin")));
        }
        let shown = format!("`{}`", place.display());
        let (path, size) = regular_file(&place).map_err(|error| error.at(&shown))?;
        if let Some(source) = self.sources.get(&path) {
            return Ok(source.clone());
        }
        if self.kernel_bytes.saturating_add(size) > limits::KERNEL_BYTES as u64 {
            let limit = limits::KERNEL_BYTES >> 20;
            return Err(Error::invalid(format!("{shown} takes the kernel files past their limit of {limit} MiB")));
        }
        self.kernel_bytes += size;
        let bytes = text::read_file(&path, limits::KERNEL_BYTES).map_err(|error| error.at(&shown))?;
        let decode = |bytes| text::decode(bytes, &place.display().to_string());
        let source = match kind.as_str() {
            "cu" => Source::cuda(&decode(bytes)?),
            // NVRTC hands PTX over with a closing NUL, and many programs save that too.
            "ptx" => Source::ptx(&decode(
                bytes.strip_suffix(&[0]).filter(|text| !text.contains(&0)).unwrap_or(&bytes).to_vec(),
            )?),
            _ => Source::binary(&bytes),
        };
        let source = Source { path: Some(path.clone()), ..source };
        Ok(self.sources.entry(path).or_insert(source).clone())
    }

    pub fn array(&self, name: &str, ty: Type, len: usize) -> Result<(PathBuf, Array)> {
        let place = self.place(name);
        let read = regular_file(&place).and_then(|(path, _)| Ok((path.clone(), npy::open(&path, Some((ty, len)))?)));
        read.map_err(|error| error.at(format_args!("`{}`", place.display())))
    }

    pub fn tensor(&mut self, file: &str, name: &str) -> Result<StoredTensor> {
        let place = self.place(file);
        let header = self.headers.entry(place.clone()).or_insert_with(|| Safetensors::read_header(&place));
        let tensor = header.as_ref().map_err(Error::clone).and_then(|header| header.tensor(name));
        tensor.map_err(|error| error.at(format_args!("`{}`", place.display())))
    }

    /// A copy of the DAG in an included file, with the file's absolute path. `None` for a file whose mistakes an earlier
    /// call has given.
    pub fn graph(&mut self, name: &str) -> Result<Option<(PathBuf, Dag)>> {
        let place = self.place(name);
        let shown = format!("`{}`", place.display());
        let (path, _) = regular_file(&place).map_err(|error| error.at(&shown))?;
        let changed = || Error::invalid("it has changed while the graph was being read").at(&shown);
        let file = self.survey.files.get_mut(&path).filter(|file| file.includes_left > 0).ok_or_else(changed)?;
        let (mut dag, place) = (file.dag.take(), file.place.clone());
        file.includes_left -= 1;
        if let Some(text) = file.text.take().transpose()? {
            let outer = std::mem::replace(&mut self.folder, folder_of(&place).to_owned());
            let (name, format) = (place.display().to_string(), Format::of_extension(&place));
            let read = parse(&text, &name, format, &mut |tree, mistakes| super::read(tree, self, mistakes, true));
            self.folder = outer;
            dag = Some(read?);
        }
        if let Some(file) = self.survey.files.get_mut(&path).filter(|file| file.includes_left > 0) {
            file.dag = dag.as_ref().map(Dag::duplicate);
        }
        Ok(dag.map(|dag| (path, dag)))
    }

    fn place(&self, name: &str) -> PathBuf {
        place(&self.folder, name)
    }
}

/// A graph written on Windows may part its folders with backslashes.
pub(super) fn place(folder: &Path, name: &str) -> PathBuf {
    let literal = folder.join(name);
    if literal.exists() { literal } else { folder.join(name.replace('\\', "/")) }
}
