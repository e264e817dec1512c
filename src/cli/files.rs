//! The graph that a command reads, and the paths that it will write.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cudag::{Dag, OutputFile};

use super::failure::{Failure, Outcome};
use super::terminal::{Progress, note, warn};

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
    claims: Vec<Claim>,
}

struct Claim {
    /// The output, for messages.
    what: String,
    path: PathBuf,
    resolved: PathBuf,
    /// The buffer that it saves, and whose own file it may therefore replace.
    buffer: Option<String>,
}

impl Outputs {
    /// For a command that reads this graph file.
    pub fn beside(source: &Path) -> Self {
        let source = if is_standard(source) { Path::new("/dev/stdin") } else { source };
        Self { source: Some(resolve(source)), claims: Vec::new() }
    }

    /// `what` names the output in messages, and `kinds` are its extensions, the default first.
    pub fn file(&mut self, what: &str, path: &Path, kinds: &[&str]) -> Outcome<OutputFile> {
        self.check_kind(what, path, kinds)?;
        self.claim(what, path, None)
    }

    /// For [`cudag::Array::save_npy`].
    pub fn array(&mut self, buffer: &str, path: &Path) -> Outcome {
        let what = format!("--output {buffer}");
        self.check_kind(&what, path, &["npy"])?;
        self.claim(&what, path, Some(buffer)).map(drop)
    }

    /// For [`Dag::save`]. This may replace the graph file, since it holds the same graph.
    pub fn graph(&mut self, what: &str, path: &Path) -> Outcome {
        let found = extension(path);
        let Some(kinds) = [&["json", "jsonc"][..], &["toml"]].into_iter().find(|kinds| kinds.contains(&&*found)) else {
            return Err(Failure::bad_input(format!(
                "{what} must be a `.json` or `.toml` file, not {}",
                path.display()
            )));
        };
        check_extension(what, path, kinds)?;
        self.claim(what, path, None).map(drop)
    }

    /// Refuses an output that would replace a file of `dag`, or one of `inputs`, which are buffers and their paths.
    pub fn spare(&self, dag: &Dag, inputs: &[(String, String)]) -> Outcome {
        if self.claims.is_empty() {
            return Ok(());
        }
        // Each file, what it is, and the buffer that may be saved over it: its own, unless it holds other tensors too.
        let inputs =
            inputs.iter().map(|(name, path)| (path.into(), format!("the input of `{name}`"), Some(name.clone())));
        let files = dag.files().into_iter().map(|file| {
            let role = match &file.buffer {
                Some(name) => format!("the `init` of `{name}`"),
                None if file.included => "which an `include` reads".into(),
                None => "which holds kernel code".into(),
            };
            (file.path, role, file.buffer.filter(|_| file.tensor.is_none()))
        });
        for (path, role, buffer) in inputs.chain(files) {
            let resolved = resolve(&path);
            let replaces = |claim: &&Claim| claim.resolved == resolved && (buffer.is_none() || claim.buffer != buffer);
            if let Some(Claim { what, path, .. }) = self.claims.iter().find(replaces).filter(|_| resolved.is_file()) {
                return Err(Failure::bad_input(format!("{what} would overwrite {}, {role}", path.display())));
            }
        }
        Ok(())
    }

    fn check_kind(&self, what: &str, path: &Path, kinds: &[&str]) -> Outcome {
        if self.source == Some(resolve(path)) && path.is_file() {
            return Err(Failure::bad_input(format!("{what} would overwrite the graph file, {}", path.display())));
        }
        check_extension(what, path, kinds)
    }

    fn claim(&mut self, what: &str, path: &Path, buffer: Option<&str>) -> Outcome<OutputFile> {
        if is_standard(path) {
            return Err(Failure::bad_input(format!("{what} needs a file, not `-`: standard output holds the result")));
        }
        let (file, resolved) = (OutputFile::create(path)?, resolve(path));
        let discards = resolved == Path::new("/dev/null");
        if let Some(other) = self.claims.iter().find(|other| other.resolved == resolved && !discards) {
            return Err(Failure::bad_input(format!("{} and {what} would both write {}", other.what, path.display())));
        }
        self.claims.push(Claim { what: what.into(), path: path.into(), resolved, buffer: buffer.map(Into::into) });
        Ok(file)
    }
}

/// A file with another kind's extension is not replaced, even through a link: it may well be someone's data, named by a slip.
fn check_extension(what: &str, path: &Path, kinds: &[&str]) -> Outcome {
    let target = resolve(path);
    // A path with no extension may be `/dev/stdout`, which leads wherever the shell sent it.
    let mut names = [path, &target].into_iter().take_while(|name| !extension(name).is_empty());
    let Some(other) = names.find(|name| !kinds.contains(&&*extension(name))) else { return Ok(()) };
    let (shown, found) = (other.display(), extension(other));
    if path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
        let kinds = kinds.join("` or `.");
        return Err(Failure::bad_input(format!("{what} would overwrite {shown}, which is not a `.{kinds}` file")));
    }
    warn(&format!("{what} writes the `.{}` format, though {shown} ends in `.{found}`", kinds[0]));
    Ok(())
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
