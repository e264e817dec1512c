//! Streams and waits on shapes whose best plan is known.

use cudag::{Dag, Mode, Options, Pattern, Streams};

use crate::{diamond, events, summed_up};

#[test]
fn an_empty_dag_has_an_empty_plan() {
    for mode in [Mode::Auto, Mode::Serial, Mode::Events, Mode::Graph] {
        let figures = summed_up(&Dag::new(), mode, |plan| (plan.segments, plan.streams, plan.width));
        assert_eq!(figures, (0, 0, 0));
    }
}

#[test]
fn a_chain_takes_one_stream_and_no_events() {
    let dag = Pattern::Chains.build(1, 1000, 5.0).unwrap();
    for options in [Mode::Auto.into(), Mode::Graph.into(), events(8), events(Streams::Unlimited)] {
        assert_eq!(summed_up(&dag, options, |plan| (plan.streams, plan.events)), (1, 0));
    }
}

#[test]
fn a_small_diamond_of_empty_kernels_takes_one_stream_unless_asked() {
    let figures = |options: Options| summed_up(&diamond([0.0; 4]), options, |plan| (plan.streams, plan.waits));
    assert_eq!([Mode::Auto.into(), Mode::Events.into(), events(2)].map(figures), [(1, 0), (1, 0), (2, 2)]);
}

#[test]
fn chains_of_empty_kernels_are_spread_and_kept_whole() {
    let dag = Pattern::Chains.build(8, 32, 0.0).unwrap();
    for streams in [2, 4, 8] {
        assert_eq!(summed_up(&dag, events(streams), |plan| (plan.streams, plan.waits)), (streams, 0));
    }
}

#[test]
fn streams_and_events_are_used_again_after_a_join() {
    let (mut dag, mut join) = (Dag::new(), None);
    for round in 0..50 {
        let branches = [0, 1, 2].map(|branch| dag.task(format!("{round}.{branch}")).spin(5.0).after(join).id());
        join = Some(dag.task(format!("{round}")).spin(5.0).after(branches).id());
    }
    assert_eq!(summed_up(&dag, Mode::Graph, |plan| (plan.streams, plan.events)), (3, 2));
}

#[test]
fn the_default_pool_is_16_for_events_and_unlimited_for_a_graph() {
    let dag = Pattern::Chains.build(100, 2, 5.0).unwrap();
    let streams = [Mode::Serial, Mode::Events, Mode::Graph].map(|mode| summed_up(&dag, mode, |plan| plan.streams));
    assert_eq!(streams, [1, 16, 100]);
}

#[test]
fn a_network_keeps_near_its_critical_path_on_four_streams() {
    let dag = Dag::open(concat!(env!("CARGO_MANIFEST_DIR"), "/graphs/nasnetalarge.json")).unwrap();
    assert_eq!(summed_up(&dag, events(Streams::Unlimited), |plan| plan.waits), 334);
    summed_up(&dag, events(4), |plan| {
        assert!(plan.predicted_makespan_us < 1.01 * plan.critical_path_us && plan.waits < 334, "{plan:?}");
    });
}

#[test]
fn many_writers_and_many_readers_need_no_wait_for_each_pair() {
    const EACH: usize = 600;
    for cut in [None, Some(0), Some(EACH)] {
        let mut dag = Dag::new();
        let x = dag.buffer::<u8>("x", EACH);
        for at in 0..2 * EACH {
            let access = if at < EACH { x.range(at..=at).write() } else { x.read() };
            let task = dag.task(at.to_string()).spin(1.0).accesses([access]);
            if cut == Some(at) {
                task.uncapturable();
            }
        }
        for options in [Mode::Serial.into(), events(4), Mode::Graph.into()] {
            summed_up(&dag, options, |plan| assert!(plan.edges == EACH * EACH && plan.waits < 4 * EACH));
        }
    }
}

#[test]
fn a_dag_too_large_for_exact_ancestry_is_still_planned_well() {
    let dag = Pattern::Random.build(32, 800, 10.0).unwrap();
    summed_up(&dag, events(8), |plan| assert!(plan.predicted_makespan_us < 1.01 * plan.total_us / 8.0));
    summed_up(&dag, Mode::Graph, |plan| assert!(plan.predicted_makespan_us < 1.000_001 * plan.critical_path_us));
}
