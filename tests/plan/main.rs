//! The planner, through the public API.

use cudag::{ContextSpec, Dag, Mode, Options, Plan, Streams};

#[test]
fn random_dags_get_plans_that_the_checker_accepts() {
    for seed in 0..200 {
        let (mut rng, mut dag) = (fastrand::Rng::with_seed(seed), Dag::new());
        let (side, x) = (dag.context("side", ContextSpec::green(0, 8)), dag.buffer::<u32>("x", 32));
        let mut tasks = Vec::new();
        for at in 0..rng.usize(..40) {
            let after: Vec<_> = (0..rng.usize(..3)).filter_map(|_| rng.choice(&tasks).copied()).collect();
            let temp = dag.temp::<u32>(format!("t{at}"), 8);
            let start = rng.usize(..28);
            let accesses = [temp.write(), x.range(start..start + 4).update()];
            let task = dag.task(format!("{at}")).spin(f64::from(rng.u8(..9))).after(after).accesses(accesses);
            let task = if rng.u8(..4) == 0 { task.context(side) } else { task };
            tasks.push(if rng.u8(..9) == 0 { task.uncapturable() } else { task }.id());
        }
        for mode in [Mode::Serial, Mode::Events, Mode::Graph] {
            for streams in [1.into(), 2.into(), Streams::Unlimited] {
                Plan::new(&dag, Options::from(mode).streams(streams).in_flight(2)).unwrap().verify(&dag).unwrap();
            }
        }
    }
}
