//! Whose memory a DAG uses, how much, and what the host may do with it between runs.

use std::sync::Arc;

use cudag::{Array, Buffer, BufferSpec, Dag, ErrorKind, Mode, Options, Role, Runtime};

use crate::support::{Outcome, add, fails, modes, refused, run, slow};

/// `total += x`, slowly, on memory of the program's.
fn summing(x: impl Into<cudag::Memory<u32>>, total: cudag::Memory<u32>) -> (Dag, Buffer<u32>, Buffer<u32>) {
    let mut dag = Dag::new();
    let (x, total) = (dag.adopt("x", x), dag.adopt("total", total));
    let staged = dag.temp("staged", x.len());
    dag.task("stage").copy(x, staged);
    slow(&mut dag, "slow", total.update());
    add(&mut dag, "add", staged, total);
    (dag, x, total)
}

fn adopted_memory_is_used_in_place_rebound_and_taken_back(runtime: &Runtime) -> Outcome {
    for options in modes().flat_map(|mode| [1, 2].map(|depth| Options::from(mode).in_flight(depth))) {
        let (dag, x, total) = summing(runtime.upload(&[1, 2])?, runtime.upload(&[100, 200])?);
        let (mut exec, mut spare) = (runtime.load(dag, options)?, runtime.upload(&[10, 20])?);
        let captures = exec.stats().captures;
        for _ in 0..3 {
            drop(exec.submit()?);
            exec.rebind(x, &mut spare)?;
        }
        drop(exec.submit()?);
        let mut taken = exec.take(total)?;
        refused(exec.submit(), &["`total`", "rebind"]);
        refused(exec.read(total), &["taken back"]);
        refused(exec.take(total), &["taken back"]);
        exec.rebind(x, &mut taken)?;
        exec.rebind(total, &mut spare)?;
        assert_eq!((exec.read(x)?, exec.read(total)?, spare.len()), (vec![122, 244], vec![1, 2], 0));
        run(&mut exec, 2)?;
        assert_eq!((exec.read(total)?, exec.stats().captures), (vec![245, 490], captures), "{options:?}");
    }
    Ok(())
}

fn a_wrong_rebinding_changes_nothing(runtime: &Runtime) -> Outcome {
    let (mut dag, x, total) = summing(runtime.upload(&[1, 2])?, runtime.upload(&[0, 0])?);
    let (pinned, per_run) = (dag.input("pinned", 2), dag.buffer("per_run", 2));
    dag.task("overwrite").fill(per_run, 0);
    let mut exec = runtime.load(dag, Options::from(Mode::Graph).in_flight(2))?;
    let mut fitting = runtime.upload(&[7, 7])?;
    refused(exec.rebind(x, &mut runtime.upload(&[7])?), &["has 2 elements"]);
    refused(exec.rebind(x.range(..1), &mut runtime.upload(&[7])?), &["not a whole device buffer"]);
    refused(exec.rebind(pinned, &mut fitting), &["not a whole device buffer"]);
    refused(exec.rebind(per_run, &mut fitting), &["each run in flight"]);
    refused(exec.rebind(x, &mut Runtime::sim(9).upload(&[7, 7])?), &["another context or driver"]);
    refused(exec.rebind(total, &mut Arc::new(fitting).into()), &["read-only"]);
    run(&mut exec, 1)?;
    assert_eq!(exec.read(total)?, [1, 2]);
    Ok(())
}

fn memory_can_be_taken_and_bound_again_after_a_failure(runtime: &Runtime) -> Outcome {
    let (mut dag, x, total) = summing(runtime.upload(&[1, 2])?, runtime.upload(&[0, 0])?);
    let mut first = true;
    dag.task("fail once").host(move |_| if std::mem::take(&mut first) { Err("once".into()) } else { Ok(()) });
    let mut exec = runtime.load(dag, Mode::Graph)?;
    fails(run(&mut exec, 1), ErrorKind::Task, &["once"]);
    let mut taken = exec.take(x)?;
    exec.rebind(x, &mut taken)?;
    exec.reset()?;
    exec.write(total, &[0, 0])?;
    run(&mut exec, 1)?;
    assert_eq!(exec.read(total)?, [1, 2]);
    Ok(())
}

fn weights_are_shared_among_executables_and_read_only(runtime: &Runtime) -> Outcome {
    let weights = Arc::new(runtime.upload(&[1u32, 2])?);
    let mut all = Vec::new();
    for mode in modes() {
        let (dag, x, total) = summing(weights.clone(), runtime.upload(&[0, 0])?);
        let mut exec = runtime.load(dag, Options::from(mode).in_flight(2))?;
        refused(exec.write(x, &[0, 0]), &["read-only"]);
        drop((exec.submit()?, exec.submit()?));
        all.push((exec, total));
    }
    let (writer, ..) = summing(runtime.upload(&[0, 0])?, weights.clone().into());
    refused(runtime.load(writer, Mode::Auto), &["`add`", "read-only"]);
    for (mut exec, total) in all {
        assert_eq!(exec.read(total)?, [2, 4]);
    }
    assert_eq!(Arc::strong_count(&weights), 1);
    Ok(())
}

fn ranges_are_read_and_written_between_runs(runtime: &Runtime) -> Outcome {
    let mut dag = Dag::new();
    let (x, scratch) =
        (dag.buffer_with::<i16>("x", 4, BufferSpec::device().role(Role::Input)), dag.temp::<i16>("scratch", 4));
    let output = dag.output("output", 4);
    dag.task("stage").copy(x, scratch);
    dag.task("download").copy(scratch, output);
    let mut exec = runtime.load(dag, Options::from(Mode::Graph).in_flight(3))?;
    exec.write_array("x", &Array::from(&[1i16, 2, 3, 4][..]))?;
    run(&mut exec, 1)?;
    exec.write(x.range(1..3), &[-2, -3])?;
    for _ in 0..4 {
        run(&mut exec, 1)?;
        assert_eq!(exec.read_array("output")?.to_vec::<i16>()?, [1, -2, -3, 4]);
    }
    assert_eq!(exec.host(output.range(2..))?, [-3, 4]);
    refused(exec.read(scratch), &["`temp`"]);
    refused(exec.host(x), &["on the device"]);
    refused(exec.read(x.range(2..5)), &["2..5", "`x`"]);
    refused(exec.write(x, &[1]), &["4 elements", "1 were given"]);
    refused(exec.write_array("x", &Array::from(&[0u16; 4][..])), &["i16", "u16"]);
    Ok(())
}

fn a_chain_through_100_temps_needs_the_memory_of_two(runtime: &Runtime) -> Outcome {
    const LEN: usize = 1 << 12;
    for mode in modes() {
        let mut dag = Dag::new();
        let (input, output) = (dag.input::<u32>("input", LEN), dag.output("output", LEN));
        let last = (0..100).fold(input, |from, n| {
            let to = dag.temp(format!("temp{n}"), LEN);
            dag.task(format!("copy{n}")).copy(from, to);
            to
        });
        dag.task("download").copy(last, output);
        let (free, mut exec) = (runtime.free_bytes()?, runtime.load(dag, mode)?);
        let plan = exec.plan().inspect(exec.dag())?.summary();
        assert_eq!([plan.memory_bytes, plan.unshared_memory_bytes], [2, 100].map(|copies| copies * 4 * LEN as u64));
        // A GPU counts in large pages, and other tests use it too.
        assert!(!runtime.is_simulated() || free - runtime.free_bytes()? == 2 * 4 * LEN);
        let elements = Vec::from_iter(0..LEN as u32);
        exec.write(input, &elements)?;
        run(&mut exec, 2)?;
        assert!(exec.host(output)? == elements);
    }
    Ok(())
}

fn running_out_of_memory_says_how_much_is_needed_and_free(runtime: &Runtime) -> Outcome {
    let mut dag = Dag::new();
    let _ = (dag.buffer::<u8>("small", 1000), dag.buffer::<u8>("vast", 1 << 39));
    let needed = format!("need {} bytes (512.0 GiB) on device 0", (1u64 << 39) + 1000);
    fails(runtime.load(dag, Mode::Auto), ErrorKind::OutOfMemory, &[&needed, "are free"]);
    assert_eq!(runtime.upload(&[0u8; 1000])?.len(), 1000);
    Ok(())
}

tests! {
    both:
        adopted_memory_is_used_in_place_rebound_and_taken_back,
        a_wrong_rebinding_changes_nothing,
        memory_can_be_taken_and_bound_again_after_a_failure,
        weights_are_shared_among_executables_and_read_only,
        ranges_are_read_and_written_between_runs,
        a_chain_through_100_temps_needs_the_memory_of_two,
        running_out_of_memory_says_how_much_is_needed_and_free;
}
