//! Users' names stay text, wherever they are written.

use serde_json::Value;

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
