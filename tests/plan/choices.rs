//! What the planner decides where the options leave it open.

use cudag::{Dag, ErrorKind, Mode, Options, Pattern, Plan, Spin};

use crate::{diamond, events};

fn decided(dag: &Dag, options: impl Into<Options>) -> Options {
    Plan::new(dag, options).unwrap().options()
}

#[test]
fn auto_captures_even_the_smallest_dags() {
    let modes = [(1, 1), (1, 256), (16, 32)]
        .map(|(width, steps)| decided(&Pattern::Stencil.build(width, steps, 5.0).unwrap(), Mode::Auto).mode);
    assert_eq!(modes, [Mode::Graph; 3]);
    let gemm = Dag::open("graphs/gemm.toml").unwrap();
    assert_eq!(decided(&gemm, Mode::Auto).mode, Mode::Graph);
}

#[test]
fn submit_threads_get_more_streams_for_longer_tasks() {
    let streams = [5.0, 25.0].map(|us| {
        let dag = Pattern::Chains.build(32, 4, us).unwrap();
        Plan::new(&dag, Options::from(Mode::Events).threads(8)).unwrap().inspect(&dag).unwrap().summary().streams
    });
    assert_eq!(streams, [8, 16]);
}

#[test]
fn auto_does_not_capture_many_tiny_segments() {
    let (mut dag, mut lasts) = (Dag::new(), [None; 4]);
    for at in 0..80 {
        let task = dag.task(at.to_string()).spin(50.0).after(lasts[at % 4]);
        lasts[at % 4] = Some(if at / 4 % 2 == 0 { task.uncapturable() } else { task }.id());
    }
    assert_eq!(decided(&dag, Mode::Auto).mode, Mode::Events);
}

#[test]
fn only_events_keep_their_threads_and_debug_is_serial() {
    let (dag, options) = (diamond([5.0; 4]), events(4).threads(4));
    let seen = [options, options.mode(Mode::Graph), options.debug(true)].map(|options| decided(&dag, options));
    assert_eq!(seen.map(|seen| (seen.mode, seen.threads)), [(Mode::Events, 4), (Mode::Graph, 1), (Mode::Serial, 1)]);
}

#[test]
fn priorities_are_on_only_where_tasks_compete() {
    let mut chain = Dag::new();
    let first = chain.task("first").spin(Spin::new(5.0).blocks(32)).id();
    chain.task("second").spin(Spin::new(5.0).blocks(32)).after([first]);
    let dags = [Pattern::Cholesky.build(4, 1, 10.0).unwrap(), diamond([5.0; 4]), chain];
    let seen = dags.map(|dag| decided(&dag, Mode::Graph));
    assert_eq!(seen.map(|options| options.priorities), [true, false, false].map(Some));
    assert!(seen.iter().all(|options| options.programmatic.is_some()));
}

#[test]
fn priorities_follow_the_distance_to_the_end_but_a_tasks_own_wins() {
    let mut dag = diamond([10.0, 70.0, 20.0, 20.0]);
    dag.edit("bottom").unwrap().priority(3);
    for (on, expected) in [(true, [5, 5, 2, 3]), (false, [0, 0, 0, 3])] {
        let plan = Plan::new(&dag, events(2).priorities(on)).unwrap();
        let priority = |name| plan.inspect(&dag).unwrap().explain(name).unwrap().priority;
        assert_eq!(["top", "left", "right", "bottom"].map(priority), expected);
    }
}

#[test]
fn bad_options_are_refused() {
    for options in [events(0), events(1).threads(0), events(1).in_flight(65)] {
        assert_eq!(Plan::new(&Dag::new(), options).unwrap_err().kind(), ErrorKind::Invalid);
    }
}
