//! What holds for every DAG, tried on seeded random ones.

use cudag::inspect::Step;
use cudag::{Dag, Mode, Options, Plan, Streams};

use crate::reference::Shape;
use crate::{events, summed_up};

fn steps(dag: &Dag, options: Options, read: impl FnOnce(Vec<Step<&str>>)) {
    let plan = Plan::new(dag, options).unwrap();
    plan.verify(dag).unwrap();
    read(plan.inspect(dag).unwrap().steps().collect());
}

#[test]
fn steps_enforce_every_edge_across_contexts_and_cuts() {
    for seed in 0..80 {
        let shape = Shape::random(seed);
        for mode in [Mode::Serial, Mode::Events, Mode::Graph] {
            for streams in [1.into(), 3.into(), Streams::Unlimited] {
                steps(&shape.dag(true), Options::from(mode).streams(streams), |steps| {
                    assert!(shape.is_enforced_by(steps.into_iter()), "seed {seed}, {mode}, {streams:?}");
                });
            }
        }
    }
}

#[test]
fn no_wait_can_be_taken_out() {
    for (seed, streams) in (0..100).zip([1.into(), 2.into(), 4.into(), 8.into(), Streams::Unlimited].iter().cycle()) {
        let shape = Shape::random(seed);
        steps(&shape.dag(seed % 2 == 0), events(*streams), |steps| {
            for at in (0..steps.len()).filter(|&at| matches!(steps[at], Step::Wait { .. })) {
                let others = steps[..at].iter().chain(&steps[at + 1..]);
                assert!(!shape.is_enforced_by(others.copied()), "seed {seed}: step {at} is not needed");
            }
        });
    }
}

#[test]
fn unlimited_streams_order_nothing_needlessly_and_take_the_fewest_waits() {
    for seed in 0..300 {
        let shape = Shape::random(seed);
        steps(&shape.dag(false), events(Streams::Unlimited), |steps| {
            let waits = steps.iter().filter(|step| matches!(step, Step::Wait { .. })).count();
            assert_eq!(waits, shape.fewest_waits(), "seed {seed}");
            assert_eq!(shape.ordered_by(steps.into_iter()), shape.ancestors(), "seed {seed}");
        });
    }
}

#[test]
fn a_pool_keeps_to_its_size_and_keeps_up_with_heft() {
    for (seed, streams) in (0..120).zip([2, 4, 8].into_iter().cycle()) {
        let shape = Shape::random(seed);
        let mode = if seed % 2 == 0 { Mode::Events } else { Mode::Graph };
        summed_up(&shape.dag(false), Options::from(mode).streams(streams), |summary| {
            assert!(summary.streams <= streams, "seed {seed}");
            assert!(summary.predicted_makespan_us <= 1.01 * shape.heft(streams), "seed {seed}");
        });
    }
}

#[test]
fn the_same_input_gives_the_same_plan() {
    for (seed, mode) in (0..30).zip([Mode::Events, Mode::Graph].into_iter().cycle()) {
        let (shape, options) = (Shape::random(seed), Options::from(mode).streams(2));
        steps(&shape.dag(true), options, |first| steps(&shape.dag(true), options, |second| assert_eq!(first, second)));
    }
}
