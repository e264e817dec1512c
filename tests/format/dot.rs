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
