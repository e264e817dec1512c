//! The caller's contexts, slices and library state.

use std::sync::Mutex;

use cudag::ErrorKind::Invalid;
use cudag::{Mode, Options, StreamState};
use cudarc::driver::result::ctx;

use super::*;
use crate::{MODES, expect_error};

#[test]
#[ignore = "needs a GPU"]
fn a_runtime_is_in_the_callers_context_and_refuses_another_ones_memory() -> Result {
    let (primary, apart) = (Gpu::new()?, Gpu::apart()?);
    for (gpu, other) in [(&primary, &apart), (&apart, &primary)] {
        let (mut dag, theirs) = (Dag::new(), gpu.context.cu_ctx() as usize);
        let x = dag.adopt("x", gpu.slice(1)?);
        // SAFETY: the fill is on the given stream, and of the declared range.
        unsafe {
            dag.task("zero").accesses([x.write()]).library(move |call| {
                assert_eq!(ctx::get_current()?.map(|current| current as usize), Some(theirs));
                Ok(call.stream().memset_zeros(&mut call.write(x)?)?)
            })
        };
        gpu.task(&mut dag, [x, x], 3, FAST);
        let mut exec = gpu.runtime.load(dag, Mode::Graph)?;
        expect_error(exec.rebind(x, &mut other.slice(1)?.into()), Invalid, "another context");
        exec.submit()?.wait()?;
        assert_eq!(exec.read(x)?, [3; LEN]);
        drop(exec);

        let mut dag = Dag::new();
        dag.adopt("x", other.slice(1)?);
        expect_error(gpu.runtime.load(dag, Mode::Auto), Invalid, "buffer `x`: the memory belongs to another context");
    }
    // The runtime only borrowed it.
    let context = apart.context.clone();
    drop(apart);
    let again = Gpu::on(context)?;
    assert_eq!(again.read(&again.stream, &again.slice(4)?)?, [4; LEN]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_context_that_dies_with_its_runtime_is_not_left_current() -> Result {
    let apart = Gpu::apart()?;
    let (runtime, doomed) = (apart.runtime.clone(), apart.context.cu_ctx());
    drop(apart);
    assert_eq!(ctx::get_current()?, Some(doomed));
    drop(runtime);
    assert_ne!(ctx::get_current()?, Some(doomed));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn slices_are_used_in_place_and_given_back() -> Result {
    let gpu = Gpu::new()?;
    for mode in MODES {
        let (mut dag, slice) = (Dag::new(), gpu.slice(1)?);
        let address = slice.device_ptr(&gpu.stream).0;
        let (x, output) = (dag.adopt("x", slice), dag.output("output", LEN));
        gpu.task(&mut dag, [x, x], 10, SLOW);
        dag.task("download").copy(x, output);
        let mut exec = gpu.runtime.load(dag, mode)?;
        let captures = exec.stats().captures;
        drop(exec.submit()?);

        let slice = exec.take(x)?.into_slice().unwrap();
        assert_eq!(slice.device_ptr(&gpu.stream).0, address, "{mode}");
        assert_eq!(gpu.read(&gpu.stream, &slice)?, [11; LEN], "{mode}");
        expect_error(exec.submit(), Invalid, "`x` has been taken back");

        exec.rebind(x, &mut gpu.slice(2)?.into())?;
        exec.submit()?.wait()?;
        assert_eq!((exec.read(output)?, gpu.read(&gpu.stream, &slice)?), (vec![12; LEN], vec![11; LEN]), "{mode}");
        assert_eq!(exec.stats().captures, captures, "{mode}: rebinding only updates nodes");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn two_executables_share_weights_and_neither_can_write_them() -> Result {
    let gpu = Gpu::new()?;
    let slice = Arc::new(gpu.slice(7)?);
    let load = |amount, in_place| {
        let mut dag = Dag::new();
        let (weights, y) = (dag.adopt("weights", slice.clone()), dag.buffer("y", LEN));
        gpu.task(&mut dag, [weights, if in_place { weights } else { y }], amount, SLOW);
        gpu.runtime.load(dag, Mode::Graph).map(|exec| (exec, weights, y))
    };
    expect_error(load(1, true), Invalid, "read-only");
    let ((mut first, weights, one), (mut second, _, two)) = (load(10, false)?, load(20, false)?);
    expect_error(first.write(weights, &[0; LEN]), Invalid, "read-only");
    drop((first.submit()?, second.submit()?));
    assert_eq!(first.read(one)?, [17; LEN]);
    drop((first, second.submit()?));
    assert_eq!(second.read(two)?, [27; LEN]);
    drop(second);
    assert_eq!(Arc::strong_count(&slice), 1);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn raw_memory_is_kept_alive_until_the_last_run_has_ended() -> Result {
    let gpu = Gpu::new()?;
    for mode in MODES {
        let (mut dag, shared) = (Dag::new(), gpu.shared(1)?);
        assert!(shared.memory().into_slice().is_err());
        let x = dag.adopt("x", shared.memory());
        gpu.task(&mut dag, [x, x], 10, SLOW);
        let mut exec = gpu.runtime.load(dag, mode)?;
        drop(exec.submit()?);
        assert_eq!(Arc::strong_count(&shared.slice), 2, "{mode}");
        drop(exec);
        assert_eq!(Arc::strong_count(&shared.slice), 1, "{mode}");
        assert_eq!(gpu.read(&gpu.stream, &shared.slice)?, [11; LEN], "{mode}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn each_stream_of_each_run_in_flight_has_its_own_state() -> Result {
    let gpu = Gpu::new()?;
    for mode in MODES {
        let made = Arc::new(Mutex::new(Vec::new()));
        let (mut dag, log) = (Dag::new(), made.clone());
        let state = StreamState::new(move |stream| {
            let scratch = Arc::new(stream.alloc_zeros::<u32>(LEN)?);
            log.lock().unwrap().push(Arc::downgrade(&scratch));
            Ok(scratch)
        });
        let (input, x) = (dag.input::<u32>("input", LEN), dag.temp("x", LEN));
        dag.task("upload").copy(input, x);
        let outputs = [100, 200].map(|amount| {
            let (kernel, output) = (gpu.kernel.clone(), dag.output::<u32>(format!("output{amount}"), LEN));
            let task = dag.task(format!("add{amount}")).accesses([x.read(), output.write()]).cost_us(5e3);
            // SAFETY: both launches are on the given stream, between the declared ranges and the state.
            unsafe {
                task.library_with(&state, move |call, scratch| {
                    assert_eq!(scratch.stream(), call.stream());
                    // The value lies in the state long enough for any other user to overwrite it.
                    let scratch = scratch.device_ptr(call.stream()).0;
                    launch_add(&kernel, call.stream(), [call.read(x)?.as_ptr() as u64, scratch], amount, FAST)?;
                    launch_add(&kernel, call.stream(), [scratch, call.write(output)?.as_ptr() as u64], 0, SLOW / 2)
                })
            };
            output
        });
        let mut exec = gpu.runtime.load(dag, Options::from(mode).in_flight(3))?;
        let states = if mode == Mode::Serial { 3 } else { 6 };
        assert_eq!(made.lock().unwrap().len(), states, "{mode}: all are made at load");

        let take = |done: &cudag::Output| Ok([done.read(outputs[0])?, done.read(outputs[1])?]);
        let found: cudag::Result<Vec<_>> =
            exec.pipeline()?.map(0..9, |n, batch| batch.write(input, &[n; LEN]), take).collect();
        assert_eq!(found?, Vec::from_iter((0..9).map(|n| [vec![n + 100; LEN], vec![n + 200; LEN]])), "{mode}");
        drop(exec);
        let alive = Vec::from_iter(made.lock().unwrap().iter().map(std::sync::Weak::strong_count));
        assert_eq!(alive, vec![0; states], "{mode}");
    }
    Ok(())
}
