//! Any text as a range, beside a buffer of any name. A range that is accepted must be written as the same range.

#![no_main]

use cudag::{Dag, Format};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (name, range) = text.split_once('\n').unwrap_or(("y", text));
    let graph = serde_json::json!({
        "buffers": { "x": { "type": "u32", "len": 1000 }, name: { "type": "u32", "len": 10 } },
        "tasks": [{ "name": "fill", "fill": { "buffer": range, "value": 1 } }],
    });
    let Ok(dag) = Dag::parse(&graph.to_string(), Format::Json) else { return };
    let json = dag.to_text(Format::Json).unwrap();
    let again = Dag::parse(&json, Format::Json).unwrap();
    assert_eq!(again.to_text(Format::Json).unwrap(), json);
    // A fill's cost follows its length.
    assert_eq!(again.check().unwrap(), dag.check().unwrap());
});
