use cudag::{Dag, Format};
use serde_json::Value;

use crate::{assert_says, json, refusal};

/// `task < earlier, earlier` for each task.
fn shape(dag: &Dag) -> Vec<String> {
    let file: Value = serde_json::from_str(&json(dag)).unwrap();
    let line = |task: &Value| {
        let after: Vec<_> = task["after"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        format!("{} < {}", task["name"].as_str().unwrap(), after.join(", ")).trim_end_matches(" < ").to_owned()
    };
    file["tasks"].as_array().unwrap().iter().map(line).collect()
}

fn import(text: &str) -> Vec<String> {
    shape(&Dag::parse(text, Format::Dot).unwrap())
}

#[test]
fn a_hand_written_file_keeps_its_edges_and_labels() {
    let dag = Dag::open("tests/format/files/by_hand.dot").unwrap();
    let expected =
        ["load", "</script><b> < load", "a\"->b < load", "sum & store < </script><b>, a\"->b", "report! < sum & store"];
    assert_eq!(shape(&dag), expected);
    assert_says(dag.description().unwrap(), "Only the shape came across");
    assert_says(dag.description().unwrap(), "Invisible edges (1) are left out");
}

#[test]
fn nested_cuda_graphs_run_between_their_node_and_what_follows_it() {
    let dag = Dag::open("tests/format/files/nested_cuda.dot").unwrap();
    let outer = ["graph_2", "finish < graph_2, step_2"];
    let inner = ["memset < graph_2", "conditional < memset", "step_1 < conditional", "step_2 < step_1"];
    assert_eq!(shape(&dag), [&outer[..], &inner].concat());
    assert_says(dag.description().unwrap(), "Nested graphs (2) are linked");
}

#[test]
fn a_taskflow_module_is_linked_and_unnamed_tasks_are_numbered() {
    let text = r#"digraph Taskflow {
        subgraph cluster_p0x1 { label="Taskflow: outer"; p0xa[label="use [m1]"]; p0xb[label="p0xb"]; p0xa -> p0xb; }
        subgraph cluster_p0x2 { label="m1: inner"; p0xc[label="p0xc"]; }
    }"#;
    assert_eq!(import(text), ["use [m1]", "task_1 < use [m1], task_2", "task_2 < use [m1]"]);
}

#[test]
fn shared_labels_become_distinct_names() {
    let text = r#"digraph { a [label="t\nA(rw)"] b [label=t] t_1 a -> b a -> b }"#;
    assert_eq!(import(text), ["t_2", "t_3 < t_2", "t_1"]);
}

#[test]
fn a_cycle_is_refused_with_its_path() {
    let error = refusal("digraph {\n a -> b -> c\n c -> b\n}", Format::Dot);
    assert_says(&error, "<text>:2:7");
    assert_says(&error, "`b` -> `c` -> `b`");
}

#[test]
fn broken_files_are_refused_with_the_place() {
    for (text, expected) in [
        ("graph { a -- b }", "1:1: the edges of a `graph` have no direction"),
        ("digraph { a -- b }", "1:13: `--` has no direction"),
        ("digraph { a -> }", "1:16: this is not valid DOT: expected a name, found `}`"),
        ("digraph { a [label=\"x] }", "1:20: this is not valid DOT: this quote is never closed"),
        ("digraph { a -> b", "expected `}`, found the end of the file"),
        ("digraph { } digraph { }", "holds one graph"),
    ] {
        assert_says(refusal(text, Format::Dot), expected);
    }
}

/// Each expectation is what Graphviz makes of the text.
#[test]
fn a_subgraph_is_opened_again_by_its_name_within_one_parent() {
    for (body, expected) in [
        ("subgraph s {a b}; c -> subgraph s {}", &["a < c", "b < c", "c"][..]),
        ("subgraph s {a} subgraph \"s\" {b} -> c; subgraph s {d}", &["a", "b", "c < a, b", "d"]),
        ("subgraph s { subgraph t {a} b } c -> subgraph s {}", &["a < c", "b < c", "c"]),
        ("subgraph s { subgraph t {a} b } subgraph s { subgraph t {} -> c }", &["a", "b", "c < a"]),
        ("subgraph s { subgraph t {a} } c -> subgraph t {}", &["a", "c"]),
        ("subgraph s { edge [style=invis] } subgraph s { a -> b } b -> c", &["a", "b", "c < b"]),
        ("subgraph s {a} edge [dir=back] subgraph s { a -> b }", &["a < b", "b"]),
    ] {
        assert_eq!(import(&format!("digraph {{ {body} }}")), expected, "{body}");
    }
}

#[test]
fn what_only_looks_like_an_arrow_or_a_quote_gets_a_note() {
    let note = |body: &str| {
        Dag::parse(&format!("digraph {{\n{body} }}"), Format::Dot).unwrap().description().unwrap().to_owned()
    };
    for (body, char) in [
        ("a → b", '→'),
        ("a⟶b", '⟶'),
        ("“my task” -> b", '“'),
        ("a — b", '—'),
        ("a -> b； c", '；'),
        ("a\u{200b}", '\u{200b}'),
    ] {
        assert_says(note(body), &format!("On line 2, `{char}` (U+{:04X}) is read as part of a name", u32::from(char)));
    }
    assert!(!note("\"a → b\" -> données -> 時々 [label=\"“x”\"] // →\n").contains("On line"));
}

#[test]
fn strict_gets_a_note_where_graphviz_might_merge_edges_that_differ() {
    let has_note = |text| Dag::parse(text, Format::Dot).unwrap().description().unwrap().contains("`strict`");
    assert!(has_note("strict digraph { a -> b; a -> b [style=invis] }"));
    assert!(has_note("strict digraph { a -> b [dir=back] }"));
    assert!(!has_note("strict digraph { a -> b; a -> b }") && !has_note("digraph { a -> b [dir=back] }"));
}

#[test]
fn large_groups_meet_at_a_join() {
    let group = |prefix: &str| String::from_iter((0..500).map(|at| format!("{prefix}{at} ")));
    let (a, b) = (group("a"), group("b"));
    let nested = format!("host [label=\"[m1]\"] host -> {{ {b} }} subgraph cluster {{ label=m1 {a} }}");
    for (body, tasks, edges, us) in [(format!("{{ {a} }} -> {{ {b} }}"), 1001, 1000, 20.0), (nested, 1002, 2000, 30.0)]
    {
        let dag = Dag::parse(&format!("digraph {{ {body} }}"), Format::Dot).unwrap();
        let summary = dag.check().unwrap();
        assert_eq!((summary.tasks, summary.edges, summary.critical_path_us), (tasks, edges, us));
        assert_says(dag.description().unwrap(), "Added joins (1)");
    }
}
