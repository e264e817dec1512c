//! Host tasks, their failures, and the pieces that they and uncapturable tasks cut a graph into.

use std::sync::{Arc, Condvar, Mutex};

use crossbeam_channel::unbounded;
use cudag::inspect::CutReason;
use cudag::{Dag, ErrorKind, Mode, Options, Runtime};

use crate::support::{Outcome, PATIENCE, fails, gate, modes, run, scale, slow};

fn four_independent_host_tasks_overlap(runtime: &Runtime) -> Outcome {
    for mode in modes() {
        let (mut dag, meeting) = (Dag::new(), Arc::new((Mutex::new(0), Condvar::new())));
        let before = dag.task("before").spin(5.0).id();
        for (n, meeting) in std::iter::repeat_n(meeting.clone(), 4).enumerate() {
            dag.task(format!("meet{n}")).after([before]).host(move |_| {
                let (arrived, changed) = &*meeting;
                *arrived.lock().unwrap() += 1;
                changed.notify_all();
                let waited = changed.wait_timeout_while(arrived.lock().unwrap(), PATIENCE, |arrived| *arrived < 4);
                if waited.unwrap().1.timed_out() { Err("the others never came".into()) } else { Ok(()) }
            });
        }
        run(&mut runtime.load(dag, mode)?, 1)?;
        assert_eq!(*meeting.0.lock().unwrap(), 4);
    }
    Ok(())
}

fn a_host_task_holds_up_no_unrelated_device_work(runtime: &Runtime) -> Outcome {
    for mode in modes() {
        let (mut dag, (open, gate)) = (Dag::new(), gate());
        let (x, output) = (dag.buffer::<u32>("x", 1), dag.output("output", 1));
        let root = dag.task("root").spin(5.0).id();
        let blocked = dag.task("blocked").after([root]).host(gate).id();
        dag.task("dependent").spin(5.0).after([blocked]);
        // The gate opens only once work that is declared after it has ended on the device.
        dag.task("fill").fill(x, 7).after([root]);
        dag.task("download").copy(x, output);
        dag.task("open").accesses([output.read()]).host(move |host| {
            assert_eq!(host.read(output)?, [7]);
            Ok(open.send(())?)
        });
        run(&mut runtime.load(dag, mode)?, 3)?;
    }
    Ok(())
}

fn a_host_task_is_called_once_per_run_in_run_order(runtime: &Runtime) -> Outcome {
    for mode in modes() {
        let (mut dag, (note, notes)) = (Dag::new(), unbounded());
        let (number, mut calls) = (dag.param("number", 0u32), 0);
        let before = dag.task("before").spin(20.0).id();
        dag.task("note").after([before]).reads_param(number).host(move |host| {
            calls += 1;
            Ok(note.send((calls, host.param(number)?))?)
        });
        let mut exec = runtime.load(dag, Options::from(mode).in_flight(4))?;
        // More than can be queued, and dropping the executable waits for them.
        for n in 1..=150 {
            exec.set(number, n)?;
            drop(exec.submit()?);
        }
        drop(exec);
        assert_eq!(Vec::from_iter(notes.try_iter()), Vec::from_iter((1..=150).map(|n| (n, n))));
    }
    Ok(())
}

/// The second of four runs fails in `failure`.
fn failing(runtime: &Runtime, failure: fn() -> Outcome, words: &str) -> Outcome {
    for options in modes().flat_map(|mode| [1, 3].map(|depth| Options::from(mode).in_flight(depth))) {
        let (mut dag, (open, gate), (note, notes)) = (Dag::new(), gate(), unbounded());
        let (number, value, total) = (dag.param("number", 0u32), dag.output::<u32>("value", 1), dag.buffer("total", 1));
        let gate = dag.task("gate").host(gate).id();
        dag.task("fickle").after([gate]).reads_param(number).accesses([value.write()]).host(move |host| {
            let number = host.param(number)?;
            host.write(value)?[0] = number;
            if number == 20 { failure() } else { Ok(()) }
        });
        let add = crate::support::add(&mut dag, "add", value, total).id();
        dag.task("note").after([add]).reads_param(number).host(move |host| Ok(note.send(host.param(number)?)?));
        let mut exec = runtime.load(dag, options)?;
        let runs = [1, 20, 300, 4000].map(|n| exec.set(number, n).and_then(|()| exec.submit()).unwrap());
        (0..5).try_for_each(|_| open.send(()))?;

        fails(runs[3].wait(), ErrorKind::Cancelled, &["earlier run", words]);
        fails(runs[2].is_done(), ErrorKind::Cancelled, &[]);
        assert_eq!(fails(runs[1].wait(), ErrorKind::Task, &[words]).tasks(), ["fickle"]);
        runs[0].wait()?;
        fails(exec.submit(), ErrorKind::Cancelled, &["reset", words]);
        fails(exec.read(total), ErrorKind::Cancelled, &["reset"]);

        exec.reset()?;
        assert_eq!(exec.read(total)?, [1], "{options:?}");
        run(&mut exec, 1)?;
        assert_eq!((exec.read(total)?, Vec::from_iter(notes.try_iter())), (vec![4001], vec![1, 4000]), "{options:?}");
    }
    Ok(())
}

fn an_error_fails_its_run_and_cancels_later_ones_until_a_reset(runtime: &Runtime) -> Outcome {
    failing(runtime, || Err("out of cheese".into()), "out of cheese")
}

fn a_panic_fails_its_run_and_cancels_later_ones_until_a_reset(runtime: &Runtime) -> Outcome {
    failing(runtime, || panic!("on purpose"), "panicked: on purpose")
}

fn a_failed_run_reports_its_cause_once_its_issued_work_has_drained(runtime: &Runtime) -> Outcome {
    for mode in modes() {
        let mut dag = Dag::new();
        let output = dag.output::<u32>("output", 1);
        slow(&mut dag, "slow", output.update());
        dag.task("fill").fill(output, 7);
        dag.task("fail").host(|_| Err(std::io::Error::from(std::io::ErrorKind::BrokenPipe).into()));
        let mut exec = runtime.load(dag, mode)?;
        let error = fails(run(&mut exec, 1), ErrorKind::Task, &["`fail`"]);
        assert!(std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>()));
        exec.reset()?;
        assert_eq!(exec.host(output)?, [7]);
    }
    Ok(())
}

fn a_host_task_reaches_only_what_it_declares(runtime: &Runtime) -> Outcome {
    let reasons = ["reads `x[4..5]` without", "writes `x[0..2]` without", "`hidden` without", "asks twice"];
    for (which, words) in reasons.into_iter().enumerate() {
        let mut dag = Dag::new();
        let (x, hidden) = (dag.output::<u32>("x", 8), dag.param("hidden", 0u32));
        let (read, written) = (x.range(..2), x.range(2..4));
        dag.task("nosy").accesses([read.read(), written.update()]).host(move |host| {
            let _held = (host.read(read)?, host.read(read)?, host.write(written)?);
            Ok(match which {
                0 => host.read(x.range(4..5)).map(drop),
                1 => host.write(read).map(drop),
                2 => host.param(hidden).map(drop),
                _ => host.read(written).map(drop),
            }?)
        });
        fails(run(&mut runtime.load(dag, Mode::Auto)?, 1), ErrorKind::Task, &["`nosy`", words]);
    }
    Ok(())
}

fn the_rest_is_captured_in_pieces_around_host_and_uncapturable_tasks(runtime: &Runtime) -> Outcome {
    let mut dag = Dag::new();
    let (input, staged, output) = (dag.input("input", 1), dag.output("staged", 1), dag.output("output", 1));
    let ([x, y, z], gain) = (["x", "y", "z"].map(|name| dag.temp(name, 1)), dag.param("gain", 3));
    dag.task("upload").copy(input, x);
    scale(&mut dag, "eager", x, y, gain).uncapturable();
    dag.task("stage").copy(y, staged);
    dag.task("bump").accesses([staged.update()]).host(move |host| {
        host.write(staged)?[0] += 1;
        Ok(())
    });
    scale(&mut dag, "captured", staged, z, gain);
    dag.task("download").copy(z, output);
    let mut exec = runtime.load(dag, Mode::Graph)?;
    let cuts = Vec::from_iter(exec.plan().inspect(exec.dag())?.cuts().iter().map(|cut| (cut.task, cut.reason)));
    assert_eq!(cuts, [("eager", CutReason::Uncapturable), ("bump", CutReason::Host)]);
    for n in 1..4 {
        exec.write(input, &[n])?;
        exec.set(gain, n + 1)?;
        run(&mut exec, 1)?;
        assert_eq!((exec.read(output)?, exec.stats().captures), (vec![(n * (n + 1) + 1) * (n + 1)], 3));
    }
    Ok(())
}

tests! {
    both:
        four_independent_host_tasks_overlap,
        a_host_task_holds_up_no_unrelated_device_work,
        a_host_task_is_called_once_per_run_in_run_order,
        an_error_fails_its_run_and_cancels_later_ones_until_a_reset,
        a_panic_fails_its_run_and_cancels_later_ones_until_a_reset,
        a_failed_run_reports_its_cause_once_its_issued_work_has_drained,
        a_host_task_reaches_only_what_it_declares,
        the_rest_is_captured_in_pieces_around_host_and_uncapturable_tasks;
}

#[test]
fn a_timeout_inside_a_host_task_is_that_tasks_failure_and_not_the_runs_timeout() -> Outcome {
    let (mut inner, (open, gate)) = (Dag::new(), gate());
    inner.task("gate").host(gate);
    let mut inner = Runtime::sim(0).load(inner, Mode::Serial)?;
    let (stuck, mut outer) = (inner.submit()?, Dag::new());
    outer.task("impatient").host(move |_| Ok(stuck.wait_timeout(std::time::Duration::ZERO)?));
    let result = Runtime::sim(0).load(outer, Mode::Serial)?.submit()?.wait();
    open.send(())?;
    fails(result, ErrorKind::Task, &["`impatient`", "has not ended"]);
    Ok(())
}
