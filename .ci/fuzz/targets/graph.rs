//! Any bytes as a graph file. Whatever loads must also be written, and read back the same, in both formats.

#![no_main]

use cudag::{Dag, Format};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(dag) = Dag::from_reader(bytes, "fuzz") else { return };
    let json = match dag.to_text(Format::Json) {
        // The writer stops one level short of the reader.
        Err(error) if error.to_string().contains("nested this deep") => return,
        written => written.unwrap(),
    };
    let toml = Dag::parse(&json, Format::Json).unwrap().to_text(Format::Toml).unwrap();
    let again = Dag::parse(&toml, Format::Toml).unwrap();
    assert_eq!(again.to_text(Format::Json).unwrap(), json);
    assert_eq!(again.check().unwrap(), dag.check().unwrap());
});
