//! The graph that a command reads, and the paths that it will write.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cudag::{Dag, OutputFile};

use crate::failure::{Failure, Outcome};
use crate::terminal::{Progress, note};

/// Whether it is `-`.
pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn name(path: &Path) -> String {
    if is_standard(path) { "standard input".into() } else { path.display().to_string() }
}

pub fn open(path: &Path) -> Outcome<Dag> {
    let dag = match is_standard(path) {
        true => Dag::from_reader(io::stdin().lock(), &name(path))?,
        false => Progress::during("reading", || Dag::open(path))?,
    };
    dag.description().filter(|text| text.starts_with("Imported from DOT")).inspect(|text| note(text));
    Ok(dag)
}

/// In lower case; empty when there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// An output may be a pipe, and one whose reader has had enough is no error.
pub fn written(result: cudag::Result<()>) -> Outcome {
    let cause = result.as_ref().err().and_then(|error| error.source()?.downcast_ref::<io::Error>());
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) { Ok(()) } else { Ok(result?) }
}

/// Checks each output path before any work: that it can be written, and that it is nothing else's.
#[derive(Default)]
pub struct Outputs {
    source: Option<PathBuf>,
    taken: Vec<(PathBuf, String)>,
}

impl Outputs {
    /// For a command that reads this graph file.
    pub fn beside(source: &Path) -> Self {
        let source = if is_standard(source) { Path::new("/dev/stdin") } else { source };
        Self { source: Some(resolve(source)), taken: Vec::new() }
    }

    /// `what` names the output in messages, and `kinds` are its extensions. A file with another one is not replaced:
    /// it may well be a kernel or an input, named by a slip.
    pub fn file(&mut self, what: &str, path: &Path, kinds: &[&str]) -> Outcome<OutputFile> {
        if self.source == Some(resolve(path)) && path.is_file() {
            return Err(Failure::bad_input(format!("{what} would overwrite the graph file, {}", path.display())));
        }
        let (found, is_filled) = (extension(path), path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0));
        if is_filled && !found.is_empty() && !kinds.contains(&found.as_str()) {
            return Err(Failure::bad_input(format!(
                "{what} would overwrite {}, which is not a `.{}` file",
                path.display(),
                kinds.join("` or `.")
            )));
        }
        self.claim(what, path)
    }

    /// For [`Dag::save`]. This may replace the graph file, since it holds the same graph.
    pub fn graph(&mut self, what: &str, path: &Path) -> Outcome {
        if !matches!(extension(path).as_str(), "json" | "jsonc" | "toml") {
            return Err(Failure::bad_input(format!(
                "{what} must be a `.json` or `.toml` file, not {}",
                path.display()
            )));
        }
        self.claim(what, path).map(drop)
    }

    fn claim(&mut self, what: &str, path: &Path) -> Outcome<OutputFile> {
        if is_standard(path) {
            return Err(Failure::bad_input(format!("{what} needs a file, not `-`: standard output holds the result")));
        }
        let (file, real) = (OutputFile::create(path)?, resolve(path));
        let discards = real == Path::new("/dev/null");
        if let Some((_, other)) = self.taken.iter().find(|(taken, _)| *taken == real && !discards) {
            return Err(Failure::bad_input(format!("{other} and {what} would both write {}", path.display())));
        }
        self.taken.push((real, what.to_owned()));
        Ok(file)
    }
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    resolve(one) == resolve(other)
}

/// One spelling for a file, which need not exist yet, through any links.
fn resolve(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let folder = |path: &Path| Path::new(".").join(path.parent().unwrap_or(path));
    let links = std::iter::successors(Some(path.to_owned()), |link| Some(folder(link).join(fs::read_link(link).ok()?)));
    let target = links.take(MOST_LINKS).last().unwrap_or_default();
    let in_folder = || Some(fs::canonicalize(folder(&target)).ok()?.join(target.file_name()?));
    fs::canonicalize(&target).ok().or_else(in_folder).unwrap_or(target)
}
