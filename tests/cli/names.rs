//! Users' names stay text, wherever they are written.

use cudag::{Dag, Mode, Runtime};
use serde_json::{Value, json};

use crate::{Desk, HOSTILE_NAMES, assert_has};

#[test]
fn control_characters_do_not_reach_the_terminal() {
    let (desk, names) = (Desk::new(), ["\u{1b}[2J", "\u{9b}31m", "bell\u{7}\u{7f}", "two\r\nlines"]);
    desk.diamond("g.json", names);
    for command in
        ["plan g.json", "plan g.json --json", "plan g.json --explain bell", "compare g.json", "convert g.json -"]
    {
        let ran = desk.sh(&format!("cudag {command}"));
        let text = ran.stdout + &ran.stderr;
        assert!(!text.is_empty() && !text.contains(|c: char| c.is_control() && c != '\n'), "{command}: {text:?}");
    }
    assert_eq!(desk.json("cudag plan g.json")["critical_path"], Value::from([names[0], names[1], names[3]]));
    desk.sh("cudag plan g.json -o g.svg").ok();
    assert!(!desk.read("g.svg").contains(['\u{1b}', '\u{7}']), "XML cannot hold them");
}

#[test]
fn no_file_holds_a_control_character_or_a_change_of_direction() {
    let (desk, name) = (Desk::new(), "a\u{202e}b\u{9b}c");
    desk.diamond("g.json", [name, "left", "right", "end"]);
    desk.sh("cudag plan g.json -o g.svg -o g.dot && cudag run g.json --trace t.json").ok();
    desk.sh("cudag compare g.json --report r.html").ok();
    for file in ["g.svg", "g.dot", "t.json", "r.html"] {
        assert!(!desk.read(file).contains(['\u{202e}', '\u{9b}']), "{file}");
    }
    let trace: Value = serde_json::from_str(&desk.read("t.json")).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == name));
}

#[test]
fn markup_in_names_stays_text() {
    let desk = Desk::new();
    desk.diamond("g.json", HOSTILE_NAMES);
    let text = desk.sh("cudag plan g.json -o g.svg -o g.dot").ok();
    desk.sh("cudag run g.json --trace t.json && cudag compare g.json --report r.html").ok();
    assert_has(&text, &HOSTILE_NAMES);
    assert_has(&desk.read("g.svg"), &["&lt;/script&gt;&lt;b&gt;", "a&quot;-&gt;b", "&lt;!--&amp;amp;\\N", "名前"]);
    assert_has(&desk.read("g.dot"), &[r#""</script><b>""#, r#""a\"->b""#, r#""<!--&amp;amp;\\N""#]);
    let page = desk.read("r.html");
    assert!(!page.contains("<b>") && !page.contains("<!--") && page.matches("</script>").count() == 2);
    let trace: Value = serde_json::from_str(&desk.read("t.json")).unwrap();
    let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    assert_eq!(Vec::from_iter(slices.map(|slice| slice["name"].as_str().unwrap())), HOSTILE_NAMES);
    let reread = desk.json("cudag check g.dot");
    assert_eq!([&reread["tasks"], &reread["edges"]], [4, 4]);
}

const FORGERY: &str = "x`\nforged: \u{1b}[2J\u{202e}";

#[track_caller]
fn assert_is_escaped(message: &str) {
    let is_raw = message.contains("\nforged") || message.contains(['\u{1b}', '\u{202e}']);
    assert!(!is_raw && message.contains(r"x`\u000aforged: \u001b[2J\u202e"), "{message:?}");
}

#[test]
fn no_name_can_forge_a_line_of_the_tool() {
    let desk = Desk::new();
    let files = [
        json!({"tasks": [{"name": FORGERY, "after": FORGERY}]}),
        json!({"tasks": [{"name": "a", "after": FORGERY}]}),
        json!({"tasks": [], FORGERY: 1}),
        json!({"tasks": [], "kernels": {FORGERY: {"file": format!("{FORGERY}.cu")}}}),
        json!({"tasks": [{"name": FORGERY, "call": FORGERY}]}),
        json!({"tasks": [], "description": format!("Imported from DOT {FORGERY}")}),
    ];
    for file in files {
        desk.write("g.json", file);
        assert_is_escaped(&desk.sh("cudag run g.json").stderr);
    }
    desk.write(FORGERY, "tasks = 1");
    desk.write("g.json", json!({"tasks": [], "buffers": {FORGERY: {"type": "u8", "len": 1, "temp": true}}}));
    for command in [
        "check NAME",
        "check no/NAME",
        "plan g.json --explain NAME",
        "plan g.json -o NAME",
        "plan g.json --mode NAME",
        "run g.json --set NAME=1",
        "run g.json --set NAME=1 --set NAME=2",
        "run g.json --output NAME=x.npy",
        "run g.json --trace NAME.txt",
        "run g.json --NAME",
        "gen NAME",
    ] {
        assert_is_escaped(&desk.sh(&format!("cudag {}", command.replace("NAME", &format!("'{FORGERY}'")))).stderr);
    }
}

#[test]
fn no_name_can_forge_a_line_of_an_error_from_the_library() {
    let mut dag = Dag::new();
    assert_is_escaped(&dag.edit(FORGERY).unwrap_err().to_string());
    dag.task(FORGERY).host(|_| Err("two\nlines".into()));
    let error = Runtime::sim(0).load(dag, Mode::Serial).unwrap().submit().and_then(|run| run.wait()).unwrap_err();
    assert_is_escaped(&format!("{error:?}"));
    assert!(error.tasks() == [FORGERY] && error.to_string().contains("two\nlines"));

    let mut dag = Dag::new();
    let task = dag.task(FORGERY).id();
    dag.edit(FORGERY).unwrap().after([task]);
    assert_is_escaped(&dag.check().unwrap_err().to_string());
}
