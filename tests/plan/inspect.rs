//! What a plan tells about itself.

use cudag::inspect::{CutReason, Link};
use cudag::{Dag, Mode, Plan};
use serde_json::json;

use crate::{diamond, events, summed_up};

const COSTS: [f64; 4] = [1.0, 20.0, 5.0, 2.0];

#[test]
fn steps_serialize_in_the_documented_form() {
    let dag = diamond(COSTS);
    let plan = Plan::new(&dag, Mode::Events).unwrap();
    let expected = json!([
        {"op": "launch", "stream": 0, "task": "top"}, {"op": "record", "stream": 0, "event": 0},
        {"op": "launch", "stream": 0, "task": "left"},
        {"op": "wait", "stream": 1, "event": 0}, {"op": "launch", "stream": 1, "task": "right"},
        {"op": "record", "stream": 1, "event": 0},
        {"op": "wait", "stream": 0, "event": 0}, {"op": "launch", "stream": 0, "task": "bottom"},
    ]);
    assert_eq!(json!(plan.inspect(&dag).unwrap().steps().collect::<Vec<_>>()), expected);
}

#[test]
fn the_summary_has_the_critical_path_the_width_and_the_waits_saved() {
    summed_up(&diamond(COSTS), Mode::Events, |plan| {
        assert_eq!((plan.critical_path, plan.critical_path_us), (vec!["top", "left", "bottom"], 23.0));
        assert_eq!((plan.width, plan.edges, plan.waits, plan.waits_saved), (2, 4, 2, 2));
    });
    summed_up(&diamond([0.0; 4]), Mode::Serial, |plan| assert_eq!((plan.width, plan.critical_path.len()), (2, 3)));
    assert_eq!(summed_up(&diamond(COSTS), Mode::Serial, |plan| plan.predicted_makespan_us), 28.0);
}

#[test]
fn the_timeline_places_each_task_and_draws_each_event() {
    let dag = diamond(COSTS);
    let plan = Plan::new(&dag, Mode::Events).unwrap();
    let inspector = plan.inspect(&dag).unwrap();
    let timeline = inspector.timeline();
    let spans: Vec<_> = timeline.tasks.iter().map(|span| (span.lane, span.start_us, span.critical)).collect();
    assert_eq!(spans, [(0, 0.0, true), (0, 1.0, true), (1, 1.0, false), (0, 21.0, true)]);
    assert_eq!(timeline.event_edges, [(0, 2), (2, 3)]);
    assert!(inspector.edges().eq([(0, 1), (0, 2), (1, 3), (2, 3)]));
}

#[test]
fn explain_gives_the_reason_for_each_wait() {
    let mut dag = diamond(COSTS);
    let x = dag.buffer::<f32>("x", 8);
    dag.edit("top").unwrap().accesses([x.range(..4).write()]);
    dag.edit("bottom").unwrap().accesses([x.range(2..).read()]);
    let plan = Plan::new(&dag, Mode::Events).unwrap();
    let inspector = plan.inspect(&dag).unwrap();
    let waits = inspector.explain("bottom").unwrap().waits_for;
    let seen: Vec<_> = waits.iter().map(|wait| (wait.task, wait.link, wait.reasons[0].as_str())).collect();
    let (read, listed) = ("it reads `x[2..4]`, which `top` writes", "listed in `after`");
    assert_eq!(seen, [("top", Link::Stream, read), ("left", Link::Stream, listed), ("right", Link::Event, listed)]);
    let right = inspector.explain("right").unwrap();
    assert_eq!((right.stream, right.slack_us), (Some(1), 15.0));
    assert!(inspector.explain("botom").unwrap_err().to_string().contains("did you mean `bottom`"));
}

#[test]
fn explain_tells_of_a_shared_stream_and_of_the_run_before() {
    let mut dag = diamond(COSTS);
    let sum = dag.buffer::<f32>("sum", 1);
    dag.edit("right").unwrap().accesses([sum.update()]);
    let plan = Plan::new(&dag, events(1).in_flight(2)).unwrap();
    let waits = plan.inspect(&dag).unwrap().explain("right").unwrap().waits_for;
    let seen: Vec<_> = waits.iter().map(|wait| (wait.task, wait.link)).collect();
    assert_eq!(seen, [("top", Link::Stream), ("left", Link::Stream), ("right", Link::PreviousRun)]);
    assert_eq!(waits[1].reasons, ["only that they share a stream"]);
}

#[test]
fn an_uncapturable_task_cuts_only_a_graph() {
    let mut dag = diamond(COSTS);
    dag.edit("right").unwrap().uncapturable();
    for (mode, expected) in [(Mode::Events, vec![]), (Mode::Graph, vec![("right", CutReason::Uncapturable)])] {
        let plan = Plan::new(&dag, mode).unwrap();
        let inspector = plan.inspect(&dag).unwrap();
        assert_eq!(inspector.cuts().iter().map(|cut| (cut.task, cut.reason)).collect::<Vec<_>>(), expected);
        assert_eq!(inspector.summary().predicted_makespan_us, 23.0);
    }
}

#[test]
fn another_dag_is_refused() {
    let plan = Plan::new(&diamond(COSTS), Mode::Events).unwrap();
    assert!(plan.inspect(&Dag::new()).is_err() && plan.verify(&Dag::new()).is_err());
    let mut stricter = diamond(COSTS);
    let left = stricter.edit("left").unwrap().id();
    stricter.edit("right").unwrap().after([left]);
    assert!(plan.verify(&stricter).unwrap_err().to_string().contains("`right` can start before `left` ends"));
}
