//! The files that compiling a source may read.
//!
//! NVRTC does not tell which files it read. So every include is followed, whatever condition it stands under, to every
//! file of that name on the search path: more than the compiler reads, and never less.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::{Path, PathBuf};

use super::cache::WideHasher;
use super::headers::{self, Header};
use super::{CudaSource, values_of};
use crate::driver::ffi::toolkit;

/// Where a source's headers are looked for.
pub(super) struct SearchPath<'a> {
    source: CudaSource<'a>,
    /// The source's own folder.
    beside: PathBuf,
    toolkit: &'a [PathBuf],
}

impl<'a> SearchPath<'a> {
    pub fn new(source: CudaSource<'a>, toolkit: &'a [PathBuf]) -> Self {
        let beside = Path::new(".").join(source.path.and_then(Path::parent).unwrap_or(Path::new("")));
        Self { source, beside, toolkit }
    }

    /// The folders that the options do not name, in the order they are searched after those.
    pub fn added(&self) -> impl Iterator<Item = &Path> {
        self.source.path.map(|_| &self.beside).into_iter().chain(self.toolkit).map(PathBuf::as_path)
    }

    fn users_folders(&self) -> impl Iterator<Item = &Path> {
        let named = values_of(self.source.options, ["-I", "--include-path"]);
        named.map(|folder| Path::new(folder.trim_matches('"'))).chain([self.beside.as_path()])
    }

    /// The headers that cudag supplies, but for those of the host's that the user has a file for.
    pub fn built_in_headers(&self) -> Vec<Header> {
        let mut supplied = vec![headers::CUDAG];
        if self.source.text.contains("include") || self.preincluded().next().is_some() {
            // An `-I` may well name the toolkit, whose files are the very ones that NVRTC cannot read.
            let own = Vec::from_iter(self.users_folders().filter(|folder| !toolkit::has_headers(folder)));
            let is_users = |name| own.iter().any(|folder| folder.join(name).is_file());
            // With every function taken for a device function, the real `<cuda.h>` compiles.
            let all_device =
                self.source.options.iter().any(|option| option.contains("default") && option.contains("device"));
            let is_needed = |header: &Header| !(is_users(header.name) || all_device && header.name == "cuda.h");
            supplied.extend(headers::stand_ins().filter(is_needed));
        }
        supplied
    }

    fn preincluded(&self) -> impl Iterator<Item = &str> {
        values_of(self.source.options, ["-include", "--pre-include"]).map(|file| file.trim_matches('"'))
    }

    /// A hash of the path and the contents of each file that may be read. `None` where those cannot be known: a macro
    /// names a header of the user's, or an option makes the compiler read something else.
    pub fn fingerprint(&self, built_in: &[Header]) -> Option<u128> {
        const READ_OTHER_FILES: [&str; 3] = ["pch", "optf", "options-file"];
        let flags =
            self.source.options.iter().map(|option| option.trim_start()).filter(|option| option.starts_with('-'));
        let mut names = flags.filter_map(|flag| flag.split(['=', ' ']).next()).filter(|name| !name.starts_with("-I"));
        if names.any(|name| READ_OTHER_FILES.iter().any(|word| name.contains(word))) {
            return None;
        }
        let mut hash = WideHasher::default();
        self.visit(built_in, |file, contents| (file, contents).hash(&mut hash)).then(|| hash.finish_wide())
    }

    /// Shows `visit` each file that may be read, with its contents. It tells whether those were surely all.
    pub fn visit(&self, built_in: &[Header], mut visit: impl FnMut(&Path, &[u8])) -> bool {
        const MOST_BYTES: u64 = 256 << 20;
        let mut walk =
            Walk { search: self, built_in, names: HashSet::new(), files: HashSet::new(), pending: Vec::new() };
        self.preincluded().for_each(|name| walk.follow(name, Some(Path::new("."))));
        let mut is_all = walk.scan(self.source.text, None);
        while let Some(file) = walk.pending.pop() {
            let is_modest = file.metadata().is_ok_and(|about| about.len() <= MOST_BYTES);
            let contents = is_modest.then(|| std::fs::read(&file).ok()).flatten();
            is_all &= contents.is_some();
            let contents = contents.unwrap_or_default();
            visit(&file, &contents);
            // The toolkit's macros name only its own headers, which change together with those that are seen.
            is_all &= walk.scan(&String::from_utf8_lossy(&contents), file.parent())
                || self.toolkit.iter().any(|folder| file.starts_with(folder));
        }
        is_all
    }
}

/// The headers that a source may read, but for the toolkit's and any that a macro names. It needs no NVRTC.
pub(crate) fn users_headers(source: CudaSource<'_>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    SearchPath::new(source, &[]).visit(&[], |file, _| files.extend(file.canonicalize()));
    files
}

/// Names a header that was saved in a way which NVRTC does not read, if there is one.
pub(super) fn encoding_advice(source: CudaSource<'_>) -> Option<String> {
    let mut advice = None;
    SearchPath::new(source, &[]).visit(&[], |file, contents| {
        let cause = match contents {
            [0xef, 0xbb, 0xbf, ..] => "begins with a byte-order mark",
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..] => "is UTF-16 or UTF-32",
            _ if contents.contains(&b'\r') && !contents.contains(&b'\n') => "ends its lines with CR alone",
            _ => return,
        };
        let file = file.display();
        advice.get_or_insert(format!(
            "`{file}` {cause}, which NVRTC cannot read: save it as plain UTF-8, with LF or CRLF"
        ));
    });
    advice
}

/// A search through the includes of includes.
struct Walk<'a> {
    search: &'a SearchPath<'a>,
    built_in: &'a [Header],
    /// What has been looked for along the search path.
    names: HashSet<String>,
    /// What has been found, by its real folder and its name, so that a circle of includes ends.
    files: HashSet<PathBuf>,
    /// What has been found and not yet read.
    pending: Vec<PathBuf>,
}

impl Walk<'_> {
    /// Follows the includes of `text`, which lies in `folder`. It gives false if a macro names one of them.
    fn scan(&mut self, text: &str, folder: Option<&Path>) -> bool {
        const CONTINUED_LINES: [&str; 6] = ["\\\r\n", "\\\n", "\\\r", "??/\r\n", "??/\n", "??/\r"];
        // Most never occur, and `contains` tells so several times faster than `replace`.
        let join = |text: String, end: &str| if text.contains(end) { text.replace(end, "") } else { text };
        let text = CONTINUED_LINES.into_iter().fold(text.to_owned(), join);
        let named = Vec::from_iter(includes(&text));
        named.iter().flatten().for_each(|name| self.follow(name, folder));
        named.iter().all(Option::is_some)
    }

    fn follow(&mut self, name: &str, folder: Option<&Path>) {
        folder.into_iter().for_each(|folder| self.note(folder.join(name)));
        if !self.names.insert(name.into()) {
            return;
        }
        let search = self.search;
        match self.built_in.iter().find(|header| header.name == name) {
            Some(header) => _ = self.scan(header.text, None),
            None => search.toolkit.iter().for_each(|folder| self.note(folder.join(name))),
        }
        search.users_folders().for_each(|folder| self.note(folder.join(name)));
    }

    fn note(&mut self, file: PathBuf) {
        let identity = || Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?));
        let is_new = file.is_file() && self.files.insert(identity().unwrap_or_else(|| file.clone()));
        if is_new {
            self.pending.push(file);
        }
    }
}

/// The name in each `#include`, `#include_next` and `__has_include` of `text`, or `None` where a macro stands for it.
fn includes(text: &str) -> impl Iterator<Item = Option<&str>> {
    let is_blank = |char: char| char != '\n' && (char.is_whitespace() || char.is_control());
    text.match_indices("include").filter_map(move |(at, word)| {
        let (before, after) = (text[..at].trim_end_matches(is_blank), &text[at + word.len()..]);
        let mut after = skip_blanks_and_comments(after.strip_prefix("_next").unwrap_or(after));
        if before.ends_with("__has_") {
            after = skip_blanks_and_comments(after.strip_prefix('(')?);
        } else if !["#", "%:", "??=", "*/"].iter().any(|start| before.ends_with(start)) {
            return None;
        }
        let close = if after.starts_with('<') { '>' } else { '"' };
        Some(after.strip_prefix(['<', '"']).and_then(|name| name.split([close, '\n']).next()))
    })
}

/// What follows the white space and the comments at the start of some CUDA C.
fn skip_blanks_and_comments(mut code: &str) -> &str {
    loop {
        code = code.trim_start_matches(|char: char| char.is_whitespace() || char.is_control());
        let end = if code.starts_with("//") {
            "\n"
        } else if code.starts_with("/*") {
            "*/"
        } else {
            return code;
        };
        code = code[2..].split_once(end).map_or("", |(_, after)| after);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_an_include_is_followed() {
        let root = tempfile::tempdir().unwrap();
        let (path, header) = (root.path().join("k.cu"), root.path().canonicalize().unwrap().join("h.h"));
        std::fs::write(&header, "").unwrap();
        for start in
            ["??=include", "%: include", "#\x0c\x0binclude\x0c", "#/**/include/**/", "#inc??/\nlude", "#in\\\rclude"]
        {
            let text = format!("#include MACRO\n{start}\"h.h\"");
            let found = users_headers(CudaSource { text: &text, path: Some(&path), options: &[] });
            assert_eq!(found, std::slice::from_ref(&header), "{start:?}");
        }
    }

    #[test]
    fn the_fingerprint_follows_each_way_of_reading_a_file_and_no_other_file() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let file = root.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        };
        let at = |name: &str| root.path().join(name).display().to_string();
        let options = [format!("-I{}", at("near")), "--include-path".into(), at("far"), "-include=first.h".into()];
        let (path, toolkit) = (root.path().join("own/k.cu"), [root.path().join("toolkit")]);
        let fingerprint = |text| {
            SearchPath::new(CudaSource { text, path: Some(&path), options: &options }, &toolkit).fingerprint(&[])
        };
        let text = "#include <cuda_gain.cuh>\n # /* why */ inc\\\nlude \"sub/a.h\"\n#if __has_include(<maybe.h>)
            #include <near.h>\n#include <far.h>\n#endif\n#include <kit.h>";
        write("own/sub/a.h", "#include \"b.h\"\n#include \"../sub/a.h\"");
        write("toolkit/kit.h", "#include SYSTEM\n#include <inner.h>");
        let mut seen = HashSet::from([fingerprint(text).unwrap()]);
        let read = ["own/cuda_gain.cuh", "own/sub/b.h", "far/maybe.h", "near/near.h", "far/far.h", "near/first.h"];
        for file in read.into_iter().chain(["toolkit/inner.h", "own/inner.h"]) {
            for contents in ["#define GAIN 1", "#define GAIN 2"] {
                write(file, contents);
                assert!(seen.insert(fingerprint(text).unwrap()), "{file}: {contents}");
            }
        }
        write("own/unrelated.h", "");
        assert!(seen.contains(&fingerprint(text).unwrap()));

        assert_eq!(fingerprint("#define NAME \"a.h\"\n#include NAME"), None);
        write("own/sub/b.h", "#include NAME");
        assert_eq!(fingerprint(text), None);
    }
}
