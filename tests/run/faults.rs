//! A kernel's fault reaches whoever waits, with a name. A fault ends its context, so each test has a process.

use cudag::{Dag, ErrorKind, Launch, Mode, Options, Run, Runtime};

use crate::support::{Outcome, block_on, fails, kernel, modes, poll};

/// Task 37 of 50 traps, in the second run. Gives the suspects.
fn fault(
    runtime: &Runtime,
    options: Options,
    host_task: bool,
    wait: fn(Run) -> cudag::Result<()>,
) -> Outcome<Vec<String>> {
    let (mut dag, mut tasks) = (Dag::new(), Vec::new());
    let (kernel, armed, never) =
        (kernel(&mut dag, "trap_if", "trap_if"), dag.param("armed", 0u32), dag.param("never", 0u32));
    for n in 0..50usize {
        let (task, bad) = (dag.task(format!("task {n}")).cost_us(20.0), if n == 37 { armed } else { never });
        let task = task.after(n.checked_sub(5).map(|above| tasks[above]));
        // SAFETY: it touches no memory.
        let task = unsafe { task.launch(kernel, Launch::new(1, 1), (bad,)) };
        tasks.push(task.twin(move |host| if host.param(bad)? == 0 { Ok(()) } else { Err("trap".into()) }).id());
    }
    if host_task {
        let mut calls = 0;
        dag.task("dependent").after(tasks).host(move |_| {
            calls += 1;
            assert_eq!(calls, 1, "it ran after the fault");
            Ok(())
        });
    }
    let mut exec = runtime.load(dag, options)?;
    wait(exec.submit()?)?;
    exec.set(armed, 1)?;
    let error = fails(wait(exec.submit()?), ErrorKind::Fault, &["the context is lost"]);
    assert!(error.tasks().iter().any(|task| task == "task 37"), "{error}");
    assert!(!runtime.is_simulated() || error.to_string().contains("task `task 37`: trap"), "{error}");
    fails(exec.submit(), ErrorKind::Fault, &[]);
    fails(exec.reset(), ErrorKind::Fault, &[]);
    Ok(error.tasks().to_vec())
}

fn fault_without_a_name_reaches_wait(runtime: &Runtime) -> Outcome {
    fault(runtime, Options::from(Mode::Events).threads(2), false, |run| run.wait()).map(drop)
}

fn fault_without_a_name_reaches_poll(runtime: &Runtime) -> Outcome {
    fault(runtime, Mode::Graph.into(), false, |run| poll(&run)).map(drop)
}

fn fault_without_a_name_reaches_await_past_a_host_task(runtime: &Runtime) -> Outcome {
    fault(runtime, Options::from(Mode::Graph).in_flight(2), true, block_on).map(drop)
}

fn fault_without_a_name_is_named_by_the_debug_mode(runtime: &Runtime) -> Outcome {
    assert_eq!(fault(runtime, Options::from(Mode::Graph).debug(true), false, |run| run.wait())?, ["task 37"]);
    Ok(())
}

#[test]
fn a_fault_reaches_every_way_of_waiting_in_every_mode() -> Outcome {
    let ways: [fn(Run) -> _; 4] =
        [|run| run.wait(), |run| poll(&run), block_on, |run| run.wait_timeout(crate::support::PATIENCE)];
    for (mode, host_task) in modes().flat_map(|mode| [(mode, false), (mode, true)]) {
        for (seed, wait) in (0..).zip(ways) {
            fault(&Runtime::sim(seed), mode.into(), host_task, wait)?;
        }
    }
    Ok(())
}

tests! {
    apart:
        fault_without_a_name_reaches_wait,
        fault_without_a_name_reaches_poll,
        fault_without_a_name_reaches_await_past_a_host_task,
        fault_without_a_name_is_named_by_the_debug_mode;
}
