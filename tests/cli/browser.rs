//! The report and the SVG in a real browser.

use serde_json::{Value, json};

use crate::{Desk, HOSTILE_NAMES, assert_has};

/// The document as Chromium holds it once its scripts have run.
fn load(desk: &Desk, file: &str) -> String {
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --user-data-dir=profile --window-size=1400,1000";
    // Chromium does not start as root with its sandbox.
    let sandbox = "$([ $EUID = 0 ] && echo --no-sandbox)";
    desk.sh(&format!("timeout 120 chromium {flags} {sandbox} --dump-dom \"file://$PWD/{file}\"")).ok()
}

/// Makes the report of `g.json`, and gives what `browser.js` saw in it.
fn explore(desk: &Desk) -> Value {
    desk.sh("cudag compare g.json --report r.html").ok();
    desk.write("r.html", format!("{}<script>{}</script>", desk.read("r.html"), include_str!("browser.js")));
    let page = load(desk, "r.html");
    let text =
        page.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>")).expect("a script failed").0;
    let seen: Value =
        serde_json::from_str(&text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")).unwrap();

    let start = |view: &str| seen[view][0].as_f64().unwrap();
    let length = |view: &str| seen[view][1].as_f64().unwrap() - start(view);
    assert!(length("zoomed") < length("whole") / 5.0 && start("zoomed") > length("whole") / 2.0, "{seen}");
    assert!(start("panned") < start("zoomed") && (length("panned") - length("zoomed")).abs() < 0.3, "{seen}");
    assert!(seen["reset"] == seen["whole"] && (2.0 * length("halved") - length("whole")).abs() < 0.5, "{seen}");
    assert!(["allRedrawn", "tipHides", "searchDims"].iter().all(|check| seen[check] == true), "{seen}");
    assert_eq!(seen["canvases"], 3);
    seen
}

#[test]
#[ignore = "needs Chromium"]
fn in_chromium_the_report_zooms_and_hovering_shows_names_as_text() {
    let desk = Desk::new();
    desk.diamond("g.json", HOSTILE_NAMES);
    let seen = explore(&desk);
    assert_eq!((&seen["names"], &seen["boldElements"]), (&json!(HOSTILE_NAMES), &json!(0)));
    assert_eq!([&seen["heading"], &seen["zoomedName"]], [HOSTILE_NAMES[0], HOSTILE_NAMES[3]]);
    assert_has(seen["details"].as_str().unwrap(), &["spin on stream 0, on the critical path", "(predicted)"]);
}

#[test]
#[ignore = "needs Chromium"]
fn in_chromium_a_report_of_2000_thin_tasks_zooms_and_hovers() {
    let desk = Desk::new();
    desk.sh("cudag gen random --width 20 --steps 100 > g.json").ok();
    let names = explore(&desk)["names"].as_array().unwrap().clone();
    assert!(names.len() == 8 && names.iter().all(Value::is_string), "{names:?}");
}

#[test]
#[ignore = "needs Chromium"]
fn in_chromium_the_svg_parses_and_shows_names_as_text() {
    let desk = Desk::new();
    desk.diamond("g.json", HOSTILE_NAMES);
    desk.sh("cudag plan g.json -o g.svg").ok();
    let svg = load(&desk, "g.svg");
    assert!(!svg.contains("parsererror"), "{svg}");
    assert_has(&svg, &[">&lt;/script&gt;&lt;b&gt;</text>", ">a\"-&gt;b</text>"]);
}
