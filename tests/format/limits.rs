use std::io::Read;

use cudag::{Dag, Format};

use crate::{assert_says, refusal};

#[test]
fn a_huge_file_is_refused_unread() {
    let folder = tempfile::tempdir().unwrap();
    let graph = folder.path().join("graph.toml");
    std::fs::write(&graph, "tasks = []\nkernels.k.file = 'huge.cu'").unwrap();
    // Sparse, so it takes no room.
    std::fs::File::create(folder.path().join("huge.cu")).unwrap().set_len(5 << 30).unwrap();
    assert_says(Dag::open(folder.path().join("huge.cu")).unwrap_err(), "larger than the limit of 512 MiB");
    assert_says(Dag::open(graph).unwrap_err(), "past their limit of 256 MiB");
}

#[test]
fn an_endless_stream_is_cut_off() {
    let mut stream = std::io::repeat(b' ').take(u64::MAX);
    assert_says(Dag::from_reader(&mut stream, "input").unwrap_err(), "input: it is larger than the limit");
    assert_eq!(u64::MAX - stream.limit(), (512 << 20) + 1);
}

#[test]
fn deep_nesting_is_refused() {
    for (format, start, open) in [
        (Format::Json, "", "["),
        (Format::Json, "", "{\"a\":"),
        (Format::Toml, "a = ", "["),
        (Format::Toml, "a = ", "{a="),
        (Format::Dot, "digraph ", "{"),
        (Format::Dot, "digraph {", "a -> subgraph {"),
    ] {
        assert_says(refusal(&format!("{start}{}", open.repeat(100_000)), format), "nested more than 64 deep");
    }
    assert_says(refusal(&format!("{}a = 1", "a.".repeat(100_000)), Format::Toml), "nested more than 64 deep");
    let dotted = format!("{}a = {{", "a.".repeat(70));
    assert_says(refusal(&format!("{}{}", dotted.repeat(70), "}".repeat(70)), Format::Toml), "nested more than 64");
}

#[test]
fn huge_lengths_are_refused() {
    for (len, cause) in [("9223372036854775808", "past the limit of 1 TiB"), ("1e30", "too large"), ("-1", "0 or more")]
    {
        let toml = format!("buffers.x = {{ type = 'f64', len = {len} }}\n[[tasks]]\nname = 'a'\nwrites = 'x'");
        assert_says(refusal(&toml, Format::Toml), cause);
        let json = format!(r#"{{"tasks": [], "buffers": {{"x": {{"type": "u8", "len": {len}}}}}}}"#);
        assert_says(refusal(&json, Format::Json), cause);
    }
}

#[test]
fn a_short_dot_file_cannot_ask_for_too_many_edges() {
    let group = |letter| String::from_iter((0..6000).map(|at| format!("{letter}{at} ")));
    let text = format!("digraph {{ {{ {} }} -> {{ {} }} }}", group('a'), group('b'));
    assert_says(refusal(&text, Format::Dot), "more than 32000000 edges");
}

#[cfg(unix)]
#[test]
fn a_graph_cannot_name_a_pipe() {
    let folder = tempfile::tempdir().unwrap();
    assert!(std::process::Command::new("mkfifo").arg(folder.path().join("pipe.cu")).status().unwrap().success());
    let text = "tasks = []\nkernels.k.file = 'pipe.cu'\nbuffers.x = { type = 'u8', len = 1, init.npy = 'pipe.cu' }";
    std::fs::write(folder.path().join("graph.toml"), text).unwrap();
    let error = Dag::open(folder.path().join("graph.toml")).unwrap_err().to_string();
    assert_eq!(error.matches("may only name regular files").count(), 2, "{error}");
}

#[test]
fn an_extreme_number_anywhere_is_refused_or_kept() {
    let text = crate::json(&Dag::open("tests/format/files/every_key.toml").unwrap());
    let is_digit = |char: char| char.is_ascii_digit();
    for (at, _) in text.match_indices(is_digit).filter(|&(at, _)| text[..at].ends_with([' ', '[', '.'])) {
        for extreme in ["0", "-1", "4294967295", "4294967296", "9223372036854775808", "18446744073709551615", "1e308"] {
            let changed = format!("{}{extreme}{}", &text[..at], text[at..].trim_start_matches(is_digit));
            match Dag::parse(&changed, Format::Json).map(|dag| crate::json(&dag)) {
                Ok(saved) => assert_eq!(crate::json(&Dag::parse(&saved, Format::Json).unwrap()), saved),
                Err(error) => assert_says(error, "<text>:"),
            }
        }
    }
}
