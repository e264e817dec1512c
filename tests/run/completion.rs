//! Waiting for a run, and the threads that issue it.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use cudag::{Dag, ErrorKind, Executable, Mode, Options, Pattern, Run, Runtime};

use crate::support::{Outcome, PATIENCE, block_on, fails, gate, modes, poll, run, slow};

const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<(Runtime, Dag, Executable, Run, cudag::Error, cudag::Feeder, cudag::Outputs, cudag::Output)>();
};

fn a_run_can_be_waited_for_polled_or_awaited(runtime: &Runtime) -> Outcome {
    let ways: [fn(Run) -> _; 4] = [|run| run.wait(), |run| run.wait_timeout(Duration::MAX), |run| poll(&run), block_on];
    for mode in modes() {
        let mut dag = Dag::new();
        let output = dag.output::<u32>("output", 1);
        slow(&mut dag, "slow", output.update());
        dag.task("fill").fill(output, 7);
        let mut exec = runtime.load(dag, mode)?;
        for wait in ways {
            exec.write(output, &[0])?;
            let (earlier, later) = (exec.submit()?, exec.submit()?);
            wait(later)?;
            assert!(earlier.is_done()?);
            assert_eq!(exec.host(output)?, [7]);
        }
        let last = exec.submit()?;
        drop(exec);
        assert!(last.is_done()?);
    }
    Ok(())
}

fn each_run_has_its_own_completion_and_wakes_its_latest_waker(runtime: &Runtime) -> Outcome {
    let (mut dag, (open, gate)) = (Dag::new(), gate());
    let gate = dag.task("gate").host(gate).id();
    dag.task("after").spin(10.0).after([gate]);
    let mut exec = runtime.load(dag, Mode::Graph)?;
    let (first, mut second) = (exec.submit()?, exec.submit()?);
    assert!(Pin::new(&mut second).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    open.send(())?;
    block_on(first)?;
    assert!(!second.is_done()?);
    Ok(block_on(std::future::poll_fn(|context| {
        let polled = Pin::new(&mut second).poll(context);
        open.send(()).unwrap();
        polled
    }))?)
}

fn a_timeout_names_the_unfinished_tasks_and_releases_nothing(runtime: &Runtime) -> Outcome {
    for mode in modes() {
        let (mut dag, (open, mut gate), (enter, entered)) = (Dag::new(), gate(), crossbeam_channel::unbounded());
        let output = dag.output::<u32>("output", 1);
        let before = dag.task("before").spin(5.0).id();
        let stuck = dag.task("stuck").after([before]).host(move |host| enter.send(()).map(|()| gate(host))?).id();
        dag.task("after").fill(output, 7).after([stuck]);
        let mut exec = runtime.load(dag, mode)?;
        // In the second run, the events still tell of the first.
        for _ in 0..2 {
            let run = exec.submit()?;
            entered.recv_timeout(PATIENCE)?;
            let error = fails(run.wait_timeout(Duration::from_millis(1)), ErrorKind::Timeout, &["`stuck`, `after`"]);
            assert_eq!(error.tasks(), ["stuck", "after"]);
            open.send(())?;
            run.wait_timeout(PATIENCE)?;
            assert_eq!(exec.host(output)?, [7]);
        }
    }
    Ok(())
}

fn a_timeout_names_the_unfinished_kernels(runtime: &Runtime) -> Outcome {
    for (mode, timing) in [(Mode::Events, false), (Mode::Events, true), (Mode::Graph, true)] {
        let mut dag = Dag::new();
        let quick = dag.task("quick").spin(1.0).id();
        let long = dag.task("long").spin(250e3).after([quick]).id();
        dag.task("last").spin(1.0).after([long]);
        let mut exec = runtime.load(dag, Options::from(mode).timing(timing))?;
        let run = exec.submit()?;
        let unfinished = || fails(run.wait_timeout(Duration::from_millis(1)), ErrorKind::Timeout, &[]).tasks().to_vec();
        assert!(unfinished().ends_with(&["long".into(), "last".into()]), "{mode}");
        // With timing, `quick` leaves the list while `long` still runs.
        while timing && unfinished() != ["long", "last"] {}
        run.wait()?;
    }
    Ok(())
}

/// The clock ticks that each of cudag's threads has used, or `None` for one that is not asleep.
fn idle_ticks() -> Outcome<Vec<Option<u64>>> {
    let mut ticks = Vec::new();
    for thread in std::fs::read_dir("/proc/self/task")? {
        // A thread may end between the listing and the reading.
        let stat = std::fs::read_to_string(thread?.path().join("stat")).unwrap_or_default();
        if let Some((_, fields)) = stat.rsplit_once(") ").filter(|(name, _)| name.contains("(cudag-")) {
            let fields: Vec<_> = fields.split(' ').collect();
            ticks.push((fields[0] == "S").then_some(fields[11].parse::<u64>()? + fields[12].parse::<u64>()?));
        }
    }
    Ok(ticks)
}

fn idle_threads_use_no_cpu(runtime: &Runtime) -> Outcome {
    let mut dag = Pattern::Chains.build(8, 4, 5.0)?;
    dag.task("host").host(|_| Ok(()));
    let mut exec = runtime.load(dag, Options::from(Mode::Events).streams(8).threads(4))?;
    run(&mut exec, 3)?;
    block_on(exec.submit()?)?;
    if cfg!(target_os = "linux") {
        let rests = |_| {
            let before = idle_ticks().unwrap();
            std::thread::sleep(Duration::from_millis(200));
            // Three submit threads, the dispatcher and a host worker.
            before.len() >= 5 && !before.contains(&None) && before == idle_ticks().unwrap()
        };
        assert!((0..10).any(rests), "{:?}", idle_ticks()?);
    }
    Ok(run(&mut exec, 1)?)
}

tests! {
    both:
        a_run_can_be_waited_for_polled_or_awaited,
        each_run_has_its_own_completion_and_wakes_its_latest_waker,
        a_timeout_names_the_unfinished_tasks_and_releases_nothing;
    apart: idle_threads_use_no_cpu;
    gpu_apart: a_timeout_names_the_unfinished_kernels;
}
