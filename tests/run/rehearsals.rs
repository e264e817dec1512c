//! Profiling, tuning and verifying, which run the DAG and must leave no trace.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cudag::{Access, BufferSpec, Dag, ErrorKind, Executable, Finding, Init, Launch, Mode, Options, Runtime};

use crate::support::{MODES, Outcome, add, fails, kernel, refused, run};

/// Two branches that carry state, beside a host task that does.
fn stateful(repeatable: bool) -> Dag {
    let mut dag = Dag::new();
    let x = dag.buffer_with("x", 8, BufferSpec::device().init(Init::Random(1)));
    for (name, us) in [("short", 20.0), ("long", 200.0)] {
        let (spin, total) = (dag.task(name).spin(us).cost_us(1.0).id(), dag.output(format!("{name} total"), 8));
        add(&mut dag, &format!("{name} add"), x, total).after([spin]);
    }
    let calls = dag.buffer_with::<u32>("calls", 1, BufferSpec::host());
    let task = dag.task("closure").accesses([calls.update()]).host(move |host| {
        host.write(calls)?[0] += 1;
        Ok(())
    });
    if repeatable {
        task.repeatable();
    }
    dag
}

fn tuning_and_profiling_change_no_result(runtime: &Runtime) -> Outcome {
    for options in [Mode::Auto.into(), Options::from(Mode::Events).in_flight(2)] {
        let (mut plain, mut tuned) = (runtime.load(stateful(true), options)?, runtime.load(stateful(true), options)?);
        run(&mut plain, 3)?;
        run(&mut tuned, 3)?;
        let costs = tuned.profile()?;
        assert!(costs.iter().any(|(task, us)| task == "long" && *us > 0.0), "{costs:?}");
        assert_eq!(tuned.checksum()?, plain.checksum()?);
        let trials = tuned.tune()?;
        assert_eq!((tuned.checksum()?, tuned.plan().options().mode), (plain.checksum()?, trials[0].options.mode));
        let tried = |mode| trials.iter().any(|trial| trial.options.mode == mode);
        assert_eq!(MODES.map(tried), MODES.map(|mode| [mode, Mode::Auto].contains(&options.mode)));
        run(&mut plain, 3)?;
        run(&mut tuned, 3)?;
        assert_eq!(tuned.checksum()?, plain.checksum()?);
    }
    Ok(())
}

fn what_cannot_be_undone_is_refused(runtime: &Runtime) -> Outcome {
    let mut exec = runtime.load(stateful(false), Options::default().debug(true))?;
    let before = exec.checksum()?;
    for result in [exec.profile().map(drop), exec.tune().map(drop), exec.verify(1, 0).map(drop)] {
        assert_eq!(refused(result, &["repeatable"]).tasks(), ["closure"]);
    }
    assert_eq!(exec.checksum()?, before);
    refused(runtime.load(stateful(true), Mode::Auto)?.verify(1, 0), &["Options::debug"]);
    Ok(())
}

fn a_failure_while_rehearsing_leaves_no_trace(runtime: &Runtime) -> Outcome {
    let (mut dag, mut calls) = (stateful(true), 0);
    dag.task("flaky").repeatable().host(move |_| {
        calls += 1;
        if calls == 2 || calls == 5 { Err("flaked".into()) } else { Ok(()) }
    });
    let (mut exec, mut plain) = (runtime.load(dag, Mode::Events)?, runtime.load(stateful(true), Mode::Serial)?);
    fails(exec.profile(), ErrorKind::Task, &["flaked"]);
    fails(exec.tune(), ErrorKind::Task, &["flaked"]);
    run(&mut exec, 2)?;
    run(&mut plain, 2)?;
    assert_eq!((exec.checksum()?, exec.plan().options().mode), (plain.checksum()?, Mode::Events));
    Ok(())
}

/// Verifies, and sees that the buffers are as they were.
fn findings(mut exec: Executable) -> Outcome<Vec<Finding>> {
    let before = exec.checksum()?;
    let findings = exec.verify(4, 0)?;
    assert_eq!(exec.checksum()?, before);
    Ok(findings)
}

fn verify_finds_the_pair_whose_order_matters(runtime: &Runtime) -> Outcome {
    let (mut dag, hidden) = (stateful(true), Arc::new(AtomicU32::new(0)));
    let (seen, shared) = (dag.output::<u32>("seen", 1), hidden.clone());
    let mut store = |name: &str, value: u32, after: Option<cudag::Task>| {
        let hidden = hidden.clone();
        let store = move |_: &cudag::Host<'_>| {
            hidden.store(value, Ordering::Relaxed);
            Ok(())
        };
        dag.task(name).repeatable().after(after).host(store).id()
    };
    let clear = store("clear", 0, None);
    store("writer", 1, Some(clear));
    dag.task("reader").repeatable().after([clear]).accesses([seen.write()]).host(move |host| {
        host.write(seen)?[0] = shared.load(Ordering::Relaxed);
        Ok(())
    });
    let found = findings(runtime.load(dag, Options::default().debug(true))?)?;
    assert_eq!(
        Vec::from_iter(found.iter().map(|one| (one.tasks.join(" "), &*one.range))),
        [("writer reader".into(), "seen")]
    );
    Ok(())
}

fn verify_finds_three_planted_wrong_declarations(runtime: &Runtime) -> Outcome {
    type Declared = fn(cudag::Buffer<u32>, cudag::Buffer<u32>) -> [Access; 2];
    let planted: [(Declared, _); 4] = [
        (|x, y| [x.read(), y.write()], None),
        (|x, y| [x.read(), y.read()], Some(("liar", "y", "declares only as read"))),
        (|x, y| [x.read(), y.range(..48).write()], Some(("liar", "y[48..64]", "does not declare"))),
        (|x, y| [x.range(..32).read(), y.write()], Some(("producer liar", "y[32..64]", "nothing orders"))),
    ];
    for (declared, expected) in planted {
        let mut dag = stateful(true);
        let [x, y] = [("source", 2), ("y", 3)]
            .map(|(name, seed)| dag.buffer_with(name, 64, BufferSpec::device().init(Init::Random(seed))));
        let (kernel, [from, to]) = (kernel(&mut dag, "scale", "scale"), declared(x, y));
        dag.task("producer").fill(x.range(32..), 9);
        // SAFETY: it stays within `x` and `y`, and only `verify` runs it, one task at a time.
        unsafe { dag.task("liar").launch(kernel, Launch::over(64), (from, to, 3u32, 64u32)) };
        let found = findings(runtime.load(dag, Options::default().debug(true))?)?;
        assert_eq!(found.len(), expected.iter().len(), "{found:?}");
        for (found, (tasks, range, words)) in found.iter().zip(expected) {
            assert!(
                found.tasks.join(" ") == tasks && found.range == range && found.message.contains(words),
                "{found:?}"
            );
        }
    }
    Ok(())
}

fn verify_finds_a_write_that_keeps_or_reads_the_old_contents(runtime: &Runtime) -> Outcome {
    type Declared = fn(cudag::Buffer<u32>) -> Access;
    // The kernel, how many of the 64 elements it writes, what is declared, and the range that shows a mistake.
    let cases: [(_, _, Declared, _); 6] = [
        ("add", 64, |y| y.update(), None),
        ("add", 64, |y| y.write(), Some("y")),
        ("add", 64, |y| y.produce(), Some("y")),
        ("scale", 64, |y| y.write(), None),
        ("scale", 48, |y| y.write(), Some("y[48..64]")),
        ("scale", 48, |y| y.produce(), None),
    ];
    for (entry, len, declared, expected) in cases {
        let mut dag = Dag::new();
        let (x, y) = (dag.buffer_with::<u32>("x", 64, BufferSpec::device().init(Init::Random(2))), dag.buffer("y", 64));
        let (kernel, adds) = (kernel(&mut dag, entry, entry), entry == "add");
        let mut args = vec![x.read().into(), declared(y).into(), cudag::Arg::from(len as u32)];
        args.splice(2..2, (!adds).then(|| 1u32.into()));
        // SAFETY: it stays within `x` and `y`, and only `verify` runs it, one task at a time.
        unsafe { dag.task("liar").launch(kernel, Launch::over(64), args) }.twin(move |host| {
            let pairs = host.write(y)?.iter_mut().zip(host.read(x)?).take(len);
            pairs.for_each(|(y, x)| *y = if adds { y.wrapping_add(*x) } else { *x });
            Ok(())
        });
        let found = findings(runtime.load(dag, Options::default().debug(true))?)?;
        assert_eq!(Vec::from_iter(found.iter().map(|one| &*one.range)), Vec::from_iter(expected), "{entry} {len}");
        assert!(found.iter().all(|one| one.tasks == ["liar"] && one.message.contains("only as written")));
    }
    Ok(())
}

tests! {
    both:
        verify_finds_a_write_that_keeps_or_reads_the_old_contents,
        tuning_and_profiling_change_no_result,
        what_cannot_be_undone_is_refused,
        a_failure_while_rehearsing_leaves_no_trace,
        verify_finds_the_pair_whose_order_matters;
    gpu: verify_finds_three_planted_wrong_declarations;
}
