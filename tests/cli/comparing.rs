//! `report::compare` on DAGs that only a program can declare.

use cudag::report::{Settings, compare};
use cudag::{Buffer, Dag, ErrorKind, Executable, Mode, Options, Runtime};

use crate::assert_has;

/// Its host task writes a slightly larger number at each call, whatever the buffers hold.
fn drifting(repeatable: bool) -> (Executable, Buffer<f32>) {
    let (mut dag, mut calls) = (Dag::new(), 0.0);
    let (steady, drifts) = (dag.buffer::<u32>("steady", 4), dag.output::<f32>("drifts", 4));
    dag.task("fill").fill(steady, 7);
    let task = dag.task("drift").accesses([drifts.update()]).host(move |host| {
        calls += 1.0;
        host.write(drifts)?[2] = 1.0 + calls * 1e-5;
        Ok(())
    });
    if repeatable {
        task.repeatable();
    }
    (Runtime::sim(0).load(dag, Mode::Events).unwrap(), drifts)
}

#[test]
fn a_difference_names_its_mode_buffer_and_element() {
    let found = compare(&mut drifting(true).0, Settings::default()).unwrap();
    assert_eq!((found.results_agree, found.verdict.host_bound), (Some(false), None));
    let places: Vec<_> =
        found.differences.iter().map(|found| (found.mode, found.buffer.as_deref(), found.count)).collect();
    assert_eq!(places, [(Mode::Events, Some("drifts"), 1), (Mode::Graph, Some("drifts"), 1)]);
    for text in [found.to_string(), found.to_html()] {
        assert_has(&text, &["Results differ", "1 of 4 elements of `drifts`: element 2 is"]);
    }
}

#[test]
fn a_tolerance_admits_only_what_is_within_it() {
    let agree =
        |tolerance| compare(&mut drifting(true).0, Settings::default().tolerance(tolerance)).unwrap().results_agree;
    assert_eq!([agree(1e-3), agree(1e-6)], [Some(true), Some(false)]);
}

#[test]
fn comparing_leaves_the_executable_as_it_was() {
    let (mut exec, drifts) = drifting(true);
    let options = exec.plan().options();
    let found = compare(&mut exec, Settings::default().timelines(true)).unwrap();
    assert!(found.modes.iter().all(|times| times.trace.is_some()));
    assert_eq!((exec.plan().options(), exec.stats().runs), (options, 0));
    assert_eq!(exec.host(drifts).unwrap(), [0.0; 4]);
}

#[test]
fn what_cannot_be_undone_or_has_no_modes_is_refused() {
    assert_eq!(compare(&mut drifting(false).0, Settings::default()).unwrap_err().tasks(), ["drift"]);
    let mut debugging = Runtime::sim(0).load(Dag::new(), Options::default().debug(true)).unwrap();
    assert_eq!(compare(&mut debugging, Settings::default()).unwrap_err().kind(), ErrorKind::Invalid);
}
