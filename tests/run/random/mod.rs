//! Random DAGs give the results of running their tasks in order on the host, however they are run.

pub mod case;
mod declare;
mod recipe;
mod reference;

use std::ops::Range;

use case::{Case, all_pass, options};
use cudag::{ContextSpec, Mode, Runtime};
use recipe::Place;

use crate::support::{MODES, Outcome, by_driver};

/// Each seed in each mode.
fn cases(seeds: Range<u64>, places: &[Place]) -> impl Iterator<Item = Case<'_>> {
    seeds.flat_map(move |seed| MODES.map(|mode| Case { seed, places, most_tasks: 30, options: options(mode, seed) }))
}

fn at_depth(case: Case<'_>, in_flight: usize) -> Case<'_> {
    Case { options: case.options.in_flight(in_flight), ..case }
}

fn at_every_depth(case: Case<'_>) -> [Case<'_>; 4] {
    [1, 2, 3, 4].map(|in_flight| at_depth(case, in_flight))
}

fn two_hundred_dags_match_the_reference_in_every_mode(runtime: &Runtime) -> Outcome {
    all_pass(cases(0..200, &[]).map(|case| case.check(runtime, |trial| trial.submit(3))))
}

fn plain_submits_give_the_same_results_at_every_depth(runtime: &Runtime) -> Outcome {
    let cases = cases(1000..by_driver(runtime, 1025, 1012), &[]).flat_map(at_every_depth);
    all_pass(cases.map(|case| case.check(runtime, |trial| trial.submit(10))))
}

fn pipelines_give_the_same_outputs_at_every_depth(runtime: &Runtime) -> Outcome {
    let cases = cases(2000..by_driver(runtime, 2025, 2012), &[]).flat_map(at_every_depth);
    all_pass(cases.map(|case| case.check(runtime, |trial| trial.stream(10))))
}

fn across(runtime: &Runtime, seeds: Range<u64>, places: &[Place]) -> Outcome {
    let cases = cases(seeds, places).map(|case| at_depth(case, 1 + case.seed as usize % 3));
    all_pass(cases.map(|case| case.check(runtime, |trial| trial.submit(4).and_then(|()| trial.stream(5)))))
}

fn dags_cross_green_contexts(runtime: &Runtime) -> Outcome {
    let places = [(ContextSpec::green(0, 16), 0), (ContextSpec::green(0, 32), 0)];
    across(runtime, 3000..by_driver(runtime, 3020, 3006), &places)
}

fn dags_cross_separate_contexts(runtime: &Runtime) -> Outcome {
    across(runtime, 4000..by_driver(runtime, 4020, 4004), &[(ContextSpec::separate(0), 1)])
}

fn dags_cross_devices(runtime: &Runtime) -> Outcome {
    let (first, second) = ((ContextSpec::primary(0), 0), (ContextSpec::primary(1), 1));
    across(runtime, 5000..5030, &[first, second, (ContextSpec::green(1, 8), 1), (ContextSpec::separate(2), 2)])
}

fn changing_the_mode_between_runs_keeps_the_state(runtime: &Runtime) -> Outcome {
    let cases = cases(6000..by_driver(runtime, 6008, 6003), &[]).map(|case| at_depth(case, 1 + case.seed as usize % 3));
    all_pass(cases.map(|case| {
        case.check(runtime, |trial| {
            [Mode::Graph, Mode::Auto, Mode::Events].into_iter().try_for_each(|mode| {
                trial.submit(2)?;
                trial.exec.reconfigure(case.options.mode(mode))?;
                trial.stream(2)
            })
        })
    }))
}

fn profiling_and_verifying_leave_no_trace(runtime: &Runtime) -> Outcome {
    let cases = cases(7000..by_driver(runtime, 7006, 7003), &[]).map(|case| at_depth(case, 1 + case.seed as usize % 3));
    all_pass(cases.map(|case| {
        let debug = case.options.mode == Mode::Serial;
        Case { options: case.options.debug(debug), ..case }.check(runtime, |trial| {
            trial.submit(2)?;
            trial.exec.profile()?;
            if let Some(finding) =
                debug.then(|| trial.exec.verify(2, case.seed)).transpose()?.and_then(|mut all| all.pop())
            {
                return Err(format!("a sound DAG was flagged: {finding}").into());
            }
            trial.compare()?;
            trial.stream(4)
        })
    }))
}

fn timings_respect_edges_in_every_mode_and_across_contexts(runtime: &Runtime) -> Outcome {
    // The resolution of a GPU's timed events.
    let slack_us = by_driver(runtime, 1e-6, 2.0);
    let (green, separate) = ([(ContextSpec::green(0, 16), 0)], [(ContextSpec::separate(0), 1)]);
    let [plain, other] = by_driver(runtime, [20, 10], [6, 1]);
    let cases =
        cases(8000..8000 + plain, &[]).chain([&green, &separate].into_iter().flat_map(|at| cases(1..1 + other, at)));
    all_pass(cases.map(|case| {
        Case { options: case.options.timing(true), ..at_depth(case, 1 + case.seed as usize % 2) }.check(
            runtime,
            |trial| {
                trial.submit(3)?;
                let timings = trial.exec.timings()?;
                for (task, earlier) in timings.iter().zip(reference::edges(trial.recipe)) {
                    let ready_us = earlier.iter().map(|&at| timings[at].end_us).fold(0.0, f64::max);
                    if task.start_us + slack_us < ready_us || task.end_us + slack_us < task.start_us {
                        return Err(format!("{task:?} was ready only at {ready_us}, among {timings:?}").into());
                    }
                }
                Ok(())
            },
        )
    }))
}

tests! {
    both:
        two_hundred_dags_match_the_reference_in_every_mode,
        plain_submits_give_the_same_results_at_every_depth,
        pipelines_give_the_same_outputs_at_every_depth,
        dags_cross_green_contexts,
        dags_cross_separate_contexts,
        changing_the_mode_between_runs_keeps_the_state,
        profiling_and_verifying_leave_no_trace,
        timings_respect_edges_in_every_mode_and_across_contexts;
    sim: dags_cross_devices;
}
