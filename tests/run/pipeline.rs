//! Streaming batches: their order, back-pressure, and what is kept when either end stops early.

use std::ops::Range;

use cudag::{
    Batch, Buffer, BufferSpec, Dag, ErrorKind, Executable, Mode, Options, Output, Param, Pipeline, Role, Runtime,
};

use crate::support::{Outcome, PATIENCE, add, fails, gate, modes, refused, run, scale, slow};

const DEPTH: u32 = 3;
/// The input that the host task fails on, where there is one.
const BAD: u32 = 1000;

/// `output = gain * input`, and `total` is the sum of the inputs so far.
#[derive(Clone, Copy)]
struct Line {
    input: Buffer<u32>,
    output: Buffer<u32>,
    total: Buffer<u32>,
    gain: Param<u32>,
}

impl Line {
    fn load(runtime: &Runtime, mode: Mode, host_task: bool) -> Outcome<(Executable, Self)> {
        let mut dag = Dag::new();
        let (input, output, gain) = (dag.input("input", 1), dag.output("output", 1), dag.param("gain", 1));
        let (x, total) = (dag.temp("x", 1), dag.buffer_with("total", 1, BufferSpec::device().role(Role::Output)));
        if host_task {
            let check =
                move |host: &cudag::Host<'_>| if host.read(input)? == [BAD] { Err("bad".into()) } else { Ok(()) };
            dag.task("check").accesses([input.read(), output.produce()]).host(check);
        }
        dag.task("upload").copy(input, x);
        slow(&mut dag, "slow", x.update());
        let scaled = scale(&mut dag, "scale", x, output, gain).id();
        add(&mut dag, "add", x, total).after([scaled]);
        Ok((runtime.load(dag, Options::from(mode).in_flight(DEPTH as usize))?, Self { input, output, total, gain }))
    }

    /// In every mode, with and without a host task.
    fn each(runtime: &Runtime, body: impl Fn(Executable, Self) -> Outcome) -> Outcome {
        modes().flat_map(|mode| [(mode, false), (mode, true)]).try_for_each(|(mode, host_task)| {
            println!("with a host task: {host_task}");
            Self::load(runtime, mode, host_task).and_then(|(exec, line)| body(exec, line))
        })
    }

    fn fill(self, n: u32, batch: &mut Batch<'_, '_>) -> cudag::Result<()> {
        batch.input(self.input)?[0] = n;
        batch.set(self.gain, n + 7)
    }

    fn submit(self, n: u32, mut batch: Batch<'_, '_>) -> cudag::Result<()> {
        self.fill(n, &mut batch).and_then(|()| batch.submit())
    }

    fn feed(self, pipeline: &mut Pipeline<'_>, numbers: impl IntoIterator<Item = u32>) -> Outcome {
        numbers.into_iter().try_for_each(|n| Ok(self.submit(n, pipeline.next_batch()?.ok_or("no slot is free")?)?))
    }

    /// The number of the batch, which all of its outputs must agree on.
    fn number(self, done: &Output<'_>) -> cudag::Result<u32> {
        let n = done.param(self.gain)? - 7;
        assert_eq!((done.get(self.output)?[0], done.read(self.total)?[0]), (n * (n + 7), n * (n + 1) / 2), "batch {n}");
        Ok(n)
    }

    #[track_caller]
    fn expect_left(self, pipeline: &mut Pipeline<'_>, numbers: Range<u32>) {
        let left = std::iter::from_fn(|| pipeline.next_output()).map(|done| self.number(&done.unwrap()).unwrap());
        assert_eq!(Vec::from_iter(left), Vec::from_iter(numbers));
    }

    fn map(
        self,
        pipeline: &mut Pipeline<'_>,
        numbers: impl Iterator<Item = u32>,
        most: usize,
    ) -> Vec<cudag::Result<u32>> {
        pipeline.map(numbers, |n, batch| self.fill(n, batch), |done| self.number(done)).take(most).collect()
    }

    #[track_caller]
    fn expect_mapped(
        self,
        pipeline: &mut Pipeline<'_>,
        fed: impl Iterator<Item = u32>,
        most: usize,
        numbers: Range<u32>,
    ) {
        assert_eq!(
            Vec::from_iter(self.map(pipeline, fed, most).into_iter().map(Result::unwrap)),
            Vec::from_iter(numbers)
        );
    }
}

fn outputs_come_in_order_with_their_parameters_and_their_state(runtime: &Runtime) -> Outcome {
    Line::each(runtime, |mut exec, line| {
        line.expect_mapped(&mut exec.pipeline()?, 0..20, 99, 0..20);
        assert_eq!(exec.read(line.total)?, [190]);
        Ok(())
    })
}

fn a_slot_is_filled_again_only_once_its_output_is_dropped(runtime: &Runtime) -> Outcome {
    Line::each(runtime, |mut exec, line| {
        let mut pipeline = exec.pipeline()?;
        assert!(pipeline.next_output().is_none());
        line.feed(&mut pipeline, 0..DEPTH)?;
        let held = pipeline.next_output().ok_or("no output")??;
        line.expect_left(&mut pipeline, 1..DEPTH);
        assert!(pipeline.next_batch()?.is_none());
        refused(line.map(&mut pipeline, DEPTH.., 9).remove(0), &["still held"]);
        assert_eq!(line.number(&held)?, 0);
        refused(held.get(line.input), &["not an output"]);
        drop(held);
        refused(pipeline.next_batch()?.ok_or("no slot is free")?.input(line.output), &["not an input"]);
        line.expect_mapped(&mut pipeline, DEPTH..8, 99, DEPTH..8);
        Ok(())
    })
}

fn a_later_batch_runs_while_an_earlier_one_is_held_up(runtime: &Runtime) -> Outcome {
    for mode in modes() {
        let (mut dag, (open, gate), (note, notes)) = (Dag::new(), gate(), crossbeam_channel::unbounded());
        let (input, output) = (dag.input::<u32>("input", 1), dag.output("output", 1));
        dag.task("copy").copy(input, output);
        let noted =
            dag.task("note").accesses([output.read()]).host(move |host| Ok(note.send(host.read(output)?[0])?)).id();
        dag.task("gate").after([noted]).host(gate);
        let mut exec = runtime.load(dag, Options::from(mode).in_flight(3))?;
        let mut pipeline = exec.pipeline()?;
        for n in 0..3 {
            let mut batch = pipeline.next_batch()?.ok_or("no slot is free")?;
            batch.write(input, &[n]).and_then(|()| batch.submit())?;
            assert_eq!(notes.recv_timeout(PATIENCE)?, n);
        }
        (0..3).try_for_each(|_| open.send(()))?;
    }
    Ok(())
}

fn the_two_ends_work_on_two_threads(runtime: &Runtime) -> Outcome {
    Line::each(runtime, |mut exec, line| {
        let (mut feeder, outputs) = exec.pipeline()?.split();
        std::thread::scope(|scope| {
            scope.spawn(move || (0..40).for_each(|n| line.submit(n, feeder.next_batch().unwrap()).unwrap()));
            assert_eq!(Vec::from_iter(outputs.map(|done| line.number(&done.unwrap()).unwrap())), Vec::from_iter(0..40));
        });
        Ok(())
    })
}

fn dropping_the_outputs_stops_the_feeder_and_loses_none(runtime: &Runtime) -> Outcome {
    Line::each(runtime, |mut exec, line| {
        let (mut feeder, outputs) = exec.pipeline()?.split();
        std::thread::scope(|scope| {
            scope.spawn(move || outputs.take(2).for_each(drop));
            let fed = (0..99).try_for_each(|n| line.submit(n, feeder.next_batch()?));
            fails(fed, ErrorKind::Cancelled, &["dropped"]);
        });
        drop(feeder);
        line.expect_left(&mut exec.pipeline()?, 2..2 + DEPTH);
        Ok(())
    })
}

fn dropping_the_iterator_or_the_pipeline_midway_loses_no_output(runtime: &Runtime) -> Outcome {
    Line::each(runtime, |mut exec, line| {
        let (mut pipeline, mut numbers) = (exec.pipeline()?, 0..12);
        line.expect_mapped(&mut pipeline, &mut numbers, 2, 0..2);
        line.expect_mapped(&mut pipeline, &mut numbers, 3, 2..5);
        drop(pipeline);
        exec.profile()
            .map(drop)
            .or_else(|error| if error.kind() == ErrorKind::Invalid { Ok(()) } else { Err(error) })?;
        line.expect_mapped(&mut exec.pipeline()?, &mut numbers, 99, 5..12);
        line.feed(&mut exec.pipeline()?, 12..14)?;
        // A plain submit takes over the slots.
        run(&mut exec, 1)?;
        line.expect_left(&mut exec.pipeline()?, 0..0);
        Ok(())
    })
}

fn forgetting_any_part_is_harmless(runtime: &Runtime) -> Outcome {
    Line::each(runtime, |mut exec, line| {
        let mut pipeline = exec.pipeline()?;
        line.feed(&mut pipeline, 0..2)?;
        std::mem::forget(pipeline.next_batch()?);
        line.feed(&mut pipeline, 2..3)?;
        std::mem::forget(pipeline.next_output());
        std::mem::forget(pipeline);
        line.expect_mapped(&mut exec.pipeline()?, 3..6, 99, 1..6);
        std::mem::forget(exec.submit()?);
        assert_eq!(exec.read(line.total)?, [15 + 5]);
        Ok(())
    })
}

fn an_error_in_one_batch_comes_after_the_earlier_outputs(runtime: &Runtime) -> Outcome {
    for mode in modes() {
        let (mut exec, line) = Line::load(runtime, mode, true)?;
        let mut results = line.map(&mut exec.pipeline()?, (0..5).chain(BAD..), 99).into_iter();
        assert_eq!(results.by_ref().take(5).collect::<Result<Vec<_>, _>>()?, [0, 1, 2, 3, 4]);
        assert_eq!(fails(results.next().ok_or("no error")?, ErrorKind::Task, &["bad"]).tasks(), ["check"]);
        results.for_each(|later| _ = fails(later, ErrorKind::Cancelled, &[]));
        exec.reset()?;
        exec.write(line.total, &[10])?;
        line.expect_mapped(&mut exec.pipeline()?, 5..9, 99, 5..9);
    }
    Ok(())
}

fn a_reset_keeps_the_outputs_that_finished_before_the_failure(runtime: &Runtime) -> Outcome {
    for mode in modes() {
        let (mut exec, line) = Line::load(runtime, mode, true)?;
        line.feed(&mut exec.pipeline()?, [0, 1, BAD])?;
        exec.reset()?;
        line.expect_mapped(&mut exec.pipeline()?, 2..6, 99, 0..6);
    }
    Ok(())
}

fn an_error_in_filling_a_batch_comes_after_the_earlier_outputs(runtime: &Runtime) -> Outcome {
    Line::each(runtime, |mut exec, line| {
        let mut pipeline = exec.pipeline()?;
        let fill =
            |n, batch: &mut Batch<'_, '_>| if n == 4 { batch.write(line.input, &[]) } else { line.fill(n, batch) };
        let mut results: Vec<_> = pipeline.map(0.., fill, |done| line.number(done)).collect();
        refused(results.pop().ok_or("no error")?, &["0 were given"]);
        assert_eq!(results.into_iter().collect::<Result<Vec<_>, _>>()?, [0, 1, 2, 3]);
        line.expect_mapped(&mut pipeline, 4..6, 99, 4..6);
        Ok(())
    })
}

fn an_input_that_no_batch_fills_stays_the_same_in_every_slot(runtime: &Runtime) -> Outcome {
    let (mut exec, line) = Line::load(runtime, Mode::Graph, false)?;
    let mut pipeline = exec.pipeline()?;
    let seen = |pipeline: &mut Pipeline<'_>, fill: &dyn Fn(&mut Batch<'_, '_>) -> cudag::Result<()>| {
        pipeline.map(0..4, |_, batch| fill(batch), |done| Ok(done.get(line.output)?[0])).collect::<Result<Vec<_>, _>>()
    };
    pipeline.next_batch()?.ok_or("no slot is free")?.write(line.input, &[3])?;
    let after_a_dropped_first_batch = seen(&mut pipeline, &|_| Ok(()))?;
    assert_eq!(after_a_dropped_first_batch, [after_a_dropped_first_batch[0]; 4]);

    let mut batch = pipeline.next_batch()?.ok_or("no slot is free")?;
    batch.write(line.input, &[5]).and_then(|()| batch.submit())?;
    pipeline.next_batch()?.ok_or("no slot is free")?.write(line.input, &[6])?;
    let refused_write = |batch: &mut Batch<'_, '_>| batch.write(line.input, &[7, 7]).or(Ok(()));
    assert_eq!(seen(&mut pipeline, &|_| Ok(()))?, [5; 5]);

    let mut batch = pipeline.next_batch()?.ok_or("no slot is free")?;
    batch.write(line.input, &[8]).and_then(|()| batch.submit())?;
    assert_eq!(seen(&mut pipeline, &refused_write)?, [8; 5]);
    Ok(())
}

fn an_output_left_in_memory_that_was_taken_back_is_not_delivered(runtime: &Runtime) -> Outcome {
    for take in [true, false] {
        let mut dag = Dag::new();
        let output = dag.buffer_with::<u32>("output", 4, BufferSpec::device().role(Role::Output));
        dag.task("fill").fill(output, 7);
        let mut exec = runtime.load(dag, Mode::Graph)?;
        exec.pipeline()?.next_batch()?.ok_or("no slot is free")?.submit()?;
        if take { exec.take(output).map(drop) } else { exec.rebind(output, &mut runtime.upload(&[0; 4])?) }?;
        assert!(exec.pipeline()?.next_output().is_none());
    }
    Ok(())
}

tests! {
    both:
        outputs_come_in_order_with_their_parameters_and_their_state,
        a_slot_is_filled_again_only_once_its_output_is_dropped,
        a_later_batch_runs_while_an_earlier_one_is_held_up,
        the_two_ends_work_on_two_threads,
        dropping_the_outputs_stops_the_feeder_and_loses_none,
        dropping_the_iterator_or_the_pipeline_midway_loses_no_output,
        forgetting_any_part_is_harmless,
        an_error_in_one_batch_comes_after_the_earlier_outputs,
        a_reset_keeps_the_outputs_that_finished_before_the_failure,
        an_error_in_filling_a_batch_comes_after_the_earlier_outputs,
        an_input_that_no_batch_fills_stays_the_same_in_every_slot,
        an_output_left_in_memory_that_was_taken_back_is_not_delivered;
}
