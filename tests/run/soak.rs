//! Long runs, which are short on `sim`. `CUDAG_SOAK_PERCENT` scales them down on a GPU.

use std::sync::Barrier;
use std::time::Instant;

use cudag::{BufferSpec, ContextSpec, Dag, Loop, Mode, Options, Runtime};

use crate::flows;
use crate::random::case::{Case, all_pass, options};
use crate::support::{MODES, Outcome, add, by_driver, modes, run};

const THREADS: u64 = 8;

fn count(runtime: &Runtime, on_sim: u64, on_gpu: u64) -> Outcome<u64> {
    let percent = std::env::var("CUDAG_SOAK_PERCENT").map_or(Ok(100), |text| text.parse::<u64>())?;
    Ok(by_driver(runtime, on_sim, (on_gpu * percent).div_ceil(100)))
}

fn on_every_thread(work: impl Fn(u64) -> Outcome + Sync) -> Outcome {
    let (work, start) = (&work, &Barrier::new(THREADS as usize));
    std::thread::scope(|scope| {
        let spawn = |thread| {
            scope.spawn(move || {
                start.wait();
                work(thread)
            })
        };
        let threads: Vec<_> = (0..THREADS).map(spawn).collect();
        all_pass(threads.into_iter().map(|thread| thread.join().expect("a thread panicked")))
    })
}

/// Successive seeds go through every mode, depth and number of submit threads.
fn small_case(seed: u64) -> Case<'static> {
    let n = seed as usize;
    let options = options(MODES[n % 3], seed).in_flight(1 + n / 3 % 4).threads(1 << (n / 12 % 4));
    Case { seed, places: &[], most_tasks: 14, options }
}

fn check(runtime: &Runtime, case: Case<'_>) -> Outcome {
    case.check(runtime, |trial| trial.submit(case.options.in_flight + 1).and_then(|()| trial.stream(2)))
}

/// While it lives, the driver keeps the pages that it carves small allocations from, which saves most of a load's time.
fn ballast(runtime: &Runtime) -> Outcome<cudag::Executable> {
    let mut dag = Dag::new();
    let (input, x) = (dag.input::<u32>("input", 16), dag.buffer("x", 16));
    dag.task("upload").copy(input, x);
    Ok(runtime.load(dag, Mode::Serial)?)
}

fn ten_thousand_random_dags_give_no_wrong_checksum(runtime: &Runtime) -> Outcome {
    let (each, start, _ballast) = (count(runtime, 96, 10_000)?.div_ceil(THREADS), Instant::now(), ballast(runtime)?);
    let seeds = |thread: u64| 100_000 + thread * each..100_000 + (thread + 1) * each;
    on_every_thread(|thread| all_pass(seeds(thread).map(|seed| check(runtime, small_case(seed)))))?;
    println!("{} random DAGs matched the reference, in {:.1?}", each * THREADS, start.elapsed());
    Ok(())
}

fn ten_thousand_dags_with_loops_match_the_reference(runtime: &Runtime) -> Outcome {
    let (each, start, _ballast) = (count(runtime, 96, 10_000)?.div_ceil(THREADS), Instant::now(), ballast(runtime)?);
    let seeds = |thread: u64| 100_000 + thread * each..100_000 + (thread + 1) * each;
    on_every_thread(|thread| all_pass(seeds(thread).map(|seed| flows::random::check_one(runtime, seed))))?;
    println!("{} random DAGs with loops matched the reference, in {:.1?}", each * THREADS, start.elapsed());
    Ok(())
}

/// Runs `work` on every thread while another context is kept busy, so that the GPU switches between them.
fn beside_another_context(runtime: &Runtime, work: impl Fn(u64) -> Outcome + Send + Sync) -> Outcome {
    let mut dag = Dag::new();
    let other = dag.context("other", ContextSpec::separate(0));
    dag.task("disturb").spin(100.0).context(other);
    let mut other = runtime.load(dag, Mode::Events)?;
    std::thread::scope(|scope| {
        let workers = scope.spawn(|| on_every_thread(work));
        while !workers.is_finished() {
            run(&mut other, 1)?;
        }
        workers.join().expect("a thread panicked")
    })
}

/// The driver faults on a body that repeats and has only a node or two.
fn the_shortest_loops_run_beside_other_work(runtime: &Runtime) -> Outcome {
    let (runs, many) = (count(runtime, 1, 500)? as u32, by_driver(runtime, 20, 500));
    beside_another_context(runtime, |thread| {
        let mut dag = Dag::new();
        let [one, zero, total, passes] = ["one", "zero", "total", "passes"].map(|name| dag.buffer::<u32>(name, 1));
        let (few, beside) = (dag.param("few", 15u32), dag.buffer::<u32>("beside", 14));
        let add_one = |dag: &mut Dag| _ = add(dag, "add", one, total);
        let side_by_side =
            |dag: &mut Dag| (0..14).for_each(|at| _ = add(dag, &format!("{at}"), one, beside.range(at..=at)));
        let in_a_row = |dag: &mut Dag| (0..7).for_each(|at| _ = add(dag, &format!("{at}"), one, total));
        let (task, spec) = (dag.task("loop"), Loop::new(many).counter(passes));
        let (_, times, added) = match thread % 6 {
            0 => (task.repeat(spec, |_| ()), many, 0),
            1 => (task.repeat(spec.while_set(one), add_one), many, many),
            2 => (task.repeat(Loop::new(few).counter(passes), add_one), 15, 15),
            3 => (task.repeat(spec.while_set(one), side_by_side), many, 0),
            4 => (task.repeat(spec.while_set(one), in_a_row), many, 7 * many),
            _ => (task.repeat(spec, |dag| _ = dag.task("never").branch(zero, add_one, |_| ())), many, 0),
        };
        let mut exec = runtime.load(dag, Options::from(Mode::Graph).rewrite(thread % 6 == 2))?;
        exec.write(one, &[1])?;
        let runs = runs * (many / times);
        run(&mut exec, runs as usize)?;
        let found = [exec.read(passes)?, exec.read(total)?];
        (found == [[times], [added * runs]]).then_some(()).ok_or(format!("thread {thread} found {found:?}").into())
    })
}

/// This hangs or faults if graphs are uploaded ahead of their first launch.
fn wide_graphs_run_as_soon_as_they_are_loaded(runtime: &Runtime) -> Outcome {
    let (loads, _ballast) = (count(runtime, 1, 40)?, ballast(runtime)?);
    let checksum = |mode: Mode| -> Outcome<_> {
        let mut dag = Dag::new();
        let firsts: Vec<_> = (0..40).map(|at| dag.task(format!("first{at}")).spin(1.0).id()).collect();
        let join = dag.task("join").after(firsts).id();
        (0..10).for_each(|at| _ = dag.task(format!("second{at}")).spin(1.0).after([join]));
        let mut exec = runtime.load(dag, mode)?;
        Ok(run(&mut exec, 1).and_then(|()| exec.checksum())?)
    };
    let expected = checksum(Mode::Serial)?;
    beside_another_context(runtime, |_| {
        (0..loads).try_for_each(|_| checksum(Mode::Graph).map(|found| assert_eq!(found, expected)))
    })
}

fn graphs_with_loops_are_replaced_while_they_run(runtime: &Runtime) -> Outcome {
    const LEN: u32 = 4;
    let (runs, times) = (count(runtime, 4, 300)? as u32, by_driver(runtime, 3, 200));
    beside_another_context(runtime, |thread| {
        let mut dag = Dag::new();
        let [step, total] = ["step", "total"].map(|name| dag.buffer::<u32>(name, LEN as usize));
        let (seen, len) = (dag.buffer_with("seen", LEN as usize, BufferSpec::host()), dag.param("len", LEN));
        dag.task("loop").repeat(Loop::new(times), |dag| {
            add(dag, "add", step, total);
            dag.task("show").copy_len(total, seen, len);
        });
        let mut exec = runtime.load(dag, Options::from(Mode::Graph).in_flight(1 + thread as usize % 2))?;
        exec.write(step, &[1; LEN as usize])?;
        for at in 0..runs {
            exec.set(len, 1 + at % (LEN - 1))?;
            drop(exec.submit()?);
        }
        let found = (exec.read(seen)?[0], exec.stats().captures >= runs.into());
        (found == (runs * times, true)).then_some(()).ok_or(format!("thread {thread} found {found:?}").into())
    })
}

fn eight_threads_capture_and_run_at_once(runtime: &Runtime) -> Outcome {
    let rounds = count(runtime, 3, 40)?;
    on_every_thread(|thread| {
        let options = Options::from(Mode::Graph).in_flight(1 + thread as usize % 2);
        Case { seed: 200 + thread, places: &[], most_tasks: 60, options }.check(runtime, |trial| {
            (0..rounds).try_for_each(|_| {
                let captures = trial.exec.stats().captures;
                trial.exec.reconfigure(options)?;
                assert!(trial.exec.stats().captures > captures);
                trial.submit(4)?;
                trial.compare()
            })
        })
    })
}

fn a_thousand_loads_and_drops_leave_device_memory_flat(runtime: &Runtime) -> Outcome {
    let (loads, kinds) = (count(runtime, 24, 1000)?, by_driver(runtime, 12, 48));
    let _ballast = ballast(runtime)?;
    let cycle = |loads: u64| all_pass((0..loads).map(|load| check(runtime, small_case(load % kinds))));
    // The driver keeps some of what it needed the first time.
    cycle(kinds)?;
    let before = runtime.free_bytes()?;
    cycle(loads)?;
    let after = runtime.free_bytes()?;
    println!("free device memory: {before} bytes before {loads} loads and drops, and {after} after");
    // One of the driver's pages.
    assert!(after + by_driver(runtime, 0, 2 << 20) >= before);
    Ok(())
}

/// Only Linux tells.
fn resident_kib() -> Outcome<Option<u64>> {
    if !cfg!(target_os = "linux") {
        return Ok(None);
    }
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    Ok(Some(line.trim_end_matches("kB").trim().parse()?))
}

fn a_million_batches_leave_memory_and_events_flat(runtime: &Runtime) -> Outcome {
    let all = count(runtime, 1000, 1_000_000)?;
    for mode in modes().filter(|&mode| mode != Mode::Serial) {
        let mut dag = Dag::new();
        let (input, x, output) = (dag.input::<u64>("input", 1), dag.temp("x", 1), dag.output("output", 1));
        dag.task("upload").copy(input, x);
        dag.task("beside").spin(0.0);
        dag.task("download").copy(x, output);
        let mut exec = runtime.load(dag, Options::from(mode).in_flight(3))?;
        let mut figures_after = |batches: u64| -> Outcome<_> {
            let mut pipeline = exec.pipeline()?;
            let outputs = pipeline.map(
                0..batches,
                |n, batch| batch.input(input).map(|one| one[0] = n),
                |done| Ok(done.get(output)?[0]),
            );
            assert!(outputs.map(Result::unwrap).eq(0..batches));
            drop(pipeline);
            Ok((resident_kib()?, runtime.free_bytes()?, exec.stats().events))
        };
        let (batches, start) = (if mode == Mode::Graph { all } else { all / 5 }, Instant::now());
        let (before, after) = (figures_after(all / 100 + 10)?, figures_after(batches)?);
        println!("(resident KiB, free device bytes, events): {before:?} before {batches} batches, and {after:?} after");
        println!("they took {:.1?}", start.elapsed());
        assert!(after.0 <= before.0.map(|kib| kib + 1024) && after.1 >= before.1 && after.2 == before.2);
    }
    Ok(())
}

tests! {
    both:
        ten_thousand_random_dags_give_no_wrong_checksum,
        ten_thousand_dags_with_loops_match_the_reference,
        the_shortest_loops_run_beside_other_work,
        wide_graphs_run_as_soon_as_they_are_loaded,
        graphs_with_loops_are_replaced_while_they_run,
        eight_threads_capture_and_run_at_once;
    apart: a_thousand_loads_and_drops_leave_device_memory_flat, a_million_batches_leave_memory_and_events_flat;
}
