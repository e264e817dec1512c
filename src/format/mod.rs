//! Files to and from a [`Dag`], with errors that point at the line.
//!
//! Reading goes bytes, [`text`], [`syntax`] (one tree for JSON, TOML and serde), [`read`]; [`dot`] has a path of
//! its own. The [`keys`] tables drive both the loader and the [`schema`]. [`mistakes`] collects what is wrong.

mod dot;
mod draft;
mod embed;
mod keys;
mod limits;
mod mistakes;
mod npy;
mod number;
mod output;
mod pattern;
mod range;
mod read;
mod safetensors;
mod schema;
mod syntax;
mod text;
mod write;

use std::io::Read;
use std::path::{Path, PathBuf};

pub(crate) use number::typed_in;
pub use output::OutputFile;
pub use pattern::Pattern;
pub use safetensors::Safetensors;

use crate::base::{Error, ErrorKind, Result};
use crate::dag::Dag;
use mistakes::{Mistake, Mistakes};

/// The language of a graph file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// JSON, with comments and trailing commas allowed.
    Json,
    /// TOML, with the same keys as JSON.
    Toml,
    /// Graphviz DOT. It is only read, and only for its shape: each node becomes a `spin` task.
    Dot,
}

impl Format {
    /// The JSON Schema of graph files, for editors. It describes JSON and TOML alike.
    pub fn schema() -> String {
        format!("{:#}\n", schema::document())
    }

    fn of_extension(path: &Path) -> Option<Self> {
        match extension(path).as_str() {
            "json" | "jsonc" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            "dot" | "gv" => Some(Self::Dot),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Toml => "TOML",
            Self::Dot => "DOT",
        }
    }
}

impl Dag {
    /// Reads and validates a graph file: JSON, TOML or DOT, told by its extension or else by its content.
    ///
    /// The error lists the mistakes together, each with its line and column. Kernel and `.npy` files are read now,
    /// relative to the graph file. Nothing is compiled or run: see [`Dag::trust_kernels`].
    ///
    /// ```
    /// let dag = cudag::Dag::open("graphs/diamond.toml")?;
    /// assert_eq!(dag.check()?.tasks, 4);
    /// # Ok::<(), cudag::Error>(())
    /// ```
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = text::read_file(path, limits::FILE_BYTES).map_err(|error| error.at(path.display()))?;
        load(bytes, &path.display().to_string(), Format::of_extension(path), Some(path))
    }

    /// Reads a graph from a stream such as standard input, and tells the format by the content.
    ///
    /// Errors call it `name`. The files that it names are relative to the current directory.
    pub fn from_reader(reader: impl Read, name: &str) -> Result<Self> {
        let bytes = text::read_stream(reader, 0, limits::FILE_BYTES).map_err(|error| error.at(name))?;
        load(bytes, name, None, None)
    }

    /// Reads a graph from text. The files that it names are relative to the current directory.
    ///
    /// ```
    /// use cudag::{Dag, Format};
    ///
    /// let text = r#"{"tasks": [{"name": "first"}, {"name": "second", "after": "frist"}]}"#;
    /// let error = Dag::parse(text, Format::Json).unwrap_err();
    /// assert!(error.to_string().contains("did you mean `first`?"));
    /// ```
    pub fn parse(text: &str, format: Format) -> Result<Self> {
        const NAME: &str = "<text>";
        let bytes = text::read_stream(text.as_bytes(), text.len(), limits::FILE_BYTES);
        load(bytes.map_err(|error| error.at(NAME))?, NAME, Some(format), None)
    }

    /// Writes a valid DAG as JSON or TOML, by the extension of `path`, whole or not at all.
    ///
    /// Included, kernel and `.npy` files are not copied, but named relative to the new file. What a file cannot hold is an
    /// error: closures that no `call` names, adopted memory, loaded functions, binary code with no file, and outside
    /// events. Host twins, and the closures of `call` tasks, are left for the loading program to supply again.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let Some(format @ (Format::Json | Format::Toml)) = Format::of_extension(path) else {
            return Err(Error::invalid("a graph is saved as `.json` or `.toml`; use one of those").at(path.display()));
        };
        let is_target = |included: &PathBuf| {
            included.canonicalize().is_ok_and(|it| path.canonicalize().is_ok_and(|target| it == target))
        };
        if self.included_files.iter().any(is_target) {
            return Err(Error::invalid("the graph includes this file, and so cannot replace it").at(path.display()));
        }
        let file = OutputFile::create(path)?;
        file.commit(write::text(self, format, folder_of(path))?)
    }

    /// What [`Dag::save`] would write into the current directory.
    ///
    /// ```
    /// let mut dag = cudag::Dag::new();
    /// dag.task("wait").spin(5.0);
    /// assert!(dag.to_text(cudag::Format::Toml)?.contains("spin = { us = 5.0 }"));
    /// # Ok::<(), cudag::Error>(())
    /// ```
    pub fn to_text(&self, format: Format) -> Result<String> {
        if format == Format::Dot {
            return Err(Error::invalid("a graph is written as JSON or TOML; DOT cannot hold one"));
        }
        write::text(self, format, Path::new("."))
    }

    /// The `description` of the file that it came from. After a DOT import, this says what came across.
    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }

    /// Sets the `description` that it is saved with.
    pub fn set_description(&mut self, description: impl Into<String>) {
        self.description = Some(description.into());
    }
}

/// `path` is that of the file, where the bytes are from one.
fn load(bytes: Vec<u8>, name: &str, format: Option<Format>, path: Option<&Path>) -> Result<Dag> {
    parse(&text::decode(bytes, name)?, name, format, &mut |tree, mistakes| read::dag(tree, name, path, mistakes))
}

/// Has `read` make a DAG of the tree of a JSON or TOML text.
fn parse(
    text: &str,
    name: &str,
    format: Option<Format>,
    read: &mut dyn FnMut(&syntax::Tree, &mut Mistakes) -> Dag,
) -> Result<Dag> {
    let guess = text::guess(text);
    let format = match (format, guess) {
        (Some(format), _) | (None, Ok(format)) => format,
        (None, Err(cause)) => return Err(Error::invalid(cause).at(name)),
    };
    let mut mistakes = Mistakes::new();
    let parsed = match format {
        Format::Json => syntax::json(text).map(|tree| read(&tree, &mut mistakes)),
        Format::Toml => syntax::toml(text).map(|tree| read(&tree, &mut mistakes)),
        Format::Dot => dot::dag(text, &mut mistakes),
    };
    match (parsed, guess) {
        (Ok(dag), _) if mistakes.is_empty() => return Ok(dag),
        (_, Err(cause)) => return Err(Error::invalid(cause).at(name)),
        (Ok(_), _) => {}
        (Err(Mistake { at, message }), Ok(guess)) => {
            let advice = if guess != format && text::is_plainly(text, guess) {
                format!("; it is read as {}, but looks like {}", format.name(), guess.name())
            } else {
                text::pasting_advice(text, at).to_owned()
            };
            mistakes.add(at, || message + &advice);
        }
    }
    Err(mistakes.into_error(name, text))
}

/// In lower case; empty when there is none.
fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// "cannot `action` it", with the system's reason.
fn io_error(action: &str, cause: std::io::Error) -> Error {
    let kind = if cause.kind() == std::io::ErrorKind::OutOfMemory { ErrorKind::OutOfMemory } else { ErrorKind::Io };
    Error::new(kind, format!("cannot {action} it: {cause}")).caused_by(cause.into())
}

/// The absolute path and the size. Only a regular file will do: opening a pipe or a device may never return.
fn regular_file(path: &Path) -> Result<(PathBuf, u64)> {
    let metadata = path.metadata().map_err(|cause| io_error("read", cause))?;
    let (true, Some(name)) = (metadata.is_file(), path.file_name()) else {
        return Err(Error::invalid("it is a folder, a pipe or a device, and a graph may only name regular files"));
    };
    // The file's own name stays, since a link's target may have another extension.
    let folder = folder_of(path).canonicalize().map_err(|cause| io_error("read", cause))?;
    Ok((folder.join(name), metadata.len()))
}
