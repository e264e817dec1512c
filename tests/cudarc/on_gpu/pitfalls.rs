//! The ways that programs with several streams and graphs go wrong around cudarc.

use std::sync::Mutex;

use cudag::primitives::{CaptureStatus, StreamExt};
use cudag::{Call, ErrorKind, Init, Mode, StreamState};
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{Gemv, GemvConfig};
use cudarc::driver::result::ctx;

use super::gpu::Blas;
use super::*;
use crate::{MODES, expect_error};

#[test]
#[ignore = "needs a GPU"]
fn memory_freed_under_a_graph() -> Result {
    let (mut dag, gpu) = (Dag::new(), Gpu::new()?);
    let (weights, count) = (dag.adopt("weights", Arc::new(gpu.slice(7)?)), dag.adopt("count", gpu.slice(0)?));
    let sum = dag.adopt("sum", gpu.shared(0)?.memory());
    gpu.task(&mut dag, [count, count], 1, FAST);
    gpu.task(&mut dag, [weights, sum], 2, FAST);
    let mut exec = gpu.runtime.load(dag, Mode::Graph)?;
    drop(gpu);

    let other = Gpu::new()?;
    for _ in 0..100 {
        let on_device = (other.slice(u32::MAX)?, other.runtime.upload(&[u32::MAX; LEN])?);
        let on_host = Vec::from_iter((1..64).map(|words| vec![u64::MAX; words]));
        exec.submit()?.wait()?;
        drop(std::hint::black_box((on_device, on_host)));
    }
    assert_eq!((exec.read(count)?, exec.read(sum)?), (vec![100; LEN], vec![9; LEN]));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn frozen_closure() -> Result {
    let gpu = Gpu::new()?;
    for mode in MODES {
        // Each run appends the digit `alpha * x` to `y`.
        let mut dag = Dag::new();
        let ones = dag.buffer_with::<f32>("ones", LEN, BufferSpec::device().init(Init::value(1.0f32)));
        let (x, y) = (dag.adopt("x", gpu.stream.clone_htod(&[1.0f32])?), dag.buffer::<f32>("y", LEN));
        let (alpha, slow) = (dag.param("alpha", 0.0f32), dag.task("slow").spin(10e3).id());
        let task = dag.task("gemv").after([slow]).accesses([ones.read(), x.read(), y.update()]).reads_param(alpha);
        // SAFETY: the matrix is `LEN` by 1, and the call is on the state's stream.
        unsafe {
            task.library_with(&StreamState::new(Blas::new), move |call, state| {
                let (m, alpha) = (LEN as i32, call.param(alpha)?);
                let shape = GemvConfig { trans: CUBLAS_OP_N, m, n: 1, alpha, lda: m, incx: 1, beta: 10.0, incy: 1 };
                Ok(state.blas.gemv(shape, &call.read(ones)?, &call.read(x)?, &mut call.write(y)?)?)
            })
        };
        let mut exec = gpu.runtime.load(dag, mode)?;
        for value in [1.0, 2.0, 3.0] {
            exec.set(alpha, value)?;
            drop(exec.submit()?);
        }
        assert_eq!(exec.read(y)?, [123.0; LEN], "{mode}: a parameter changed");

        let mut memory = gpu.stream.clone_htod(&[2.0f32])?.into();
        for expected in [1236.0, 12363.0] {
            exec.rebind(x, &mut memory)?;
            exec.submit()?.wait()?;
            assert_eq!(exec.read(y)?, [expected; LEN], "{mode}: a buffer was rebound");
        }
        assert_eq!(exec.stats().allocating_nodes, 0, "{mode}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn work_escapes_capture() -> Result {
    let (gpu, mut dag) = (Gpu::new()?, Dag::new());
    let x = dag.buffer::<u32>("x", LEN);
    gpu.task(&mut dag, [x, x], 1, FAST);
    // SAFETY: it breaks the contract on purpose. It writes only `x`, and has ended before that is freed.
    unsafe {
        dag.task("escape")
            .accesses([x.write()])
            .library(move |call| Ok(call.stream().context().default_stream().memset_zeros(&mut call.write(x)?)?))
    };
    let error = expect_error(gpu.runtime.load(dag, Mode::Graph), ErrorKind::Task, "recorded nothing");
    assert_eq!(error.tasks(), ["escape"]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn uncapturable_call() -> Result {
    type Misdeed = fn(&Call<'_>) -> Result;
    fn capturing(call: &Call<'_>) -> Result<bool> {
        Ok(call.stream().capture_state()? != CaptureStatus::None)
    }
    let misdeeds: [(&str, Misdeed); 4] = [
        ("STREAM_CAPTURE_UNSUPPORTED", |call| Ok(call.stream().synchronize()?)),
        ("a call that cannot be captured", |call| call.stream().synchronize().or(Ok(()))),
        ("not now", |call| if capturing(call)? { Err("not now".into()) } else { Ok(()) }),
        ("it panicked: on purpose", |call| if capturing(call)? { panic!("on purpose") } else { Ok(()) }),
    ];
    let gpu = Gpu::new()?;
    // The longer branch stays on the capture's first stream, and the other is forked.
    for ((words, misdeed), cost_us) in misdeeds.into_iter().flat_map(|case| [(case, 10.0), (case, 1000.0)]) {
        let streams = Arc::new(Mutex::new(Vec::new()));
        let load = |uncapturable: bool| {
            let (mut dag, streams) = (Dag::new(), streams.clone());
            let [top, left, right] = ["top", "left", "right"].map(|name| dag.buffer::<u32>(name, LEN));
            dag.task("top").fill(top, 1);
            let side = gpu.task(&mut dag, [top, right], 10, FAST).cost_us(100.0).id();
            let middle = dag.task("middle").accesses([top.read(), left.write()]).cost_us(cost_us);
            // SAFETY: the copy is on the given stream, between the declared ranges.
            unsafe {
                (if uncapturable { middle.uncapturable() } else { middle }).library(move |call| {
                    streams.lock().unwrap().push(call.stream().clone());
                    call.stream().memcpy_dtod(&call.read(top)?, &mut call.write(left)?)?;
                    misdeed(call)
                })
            };
            gpu.task(&mut dag, [left, left], 100, FAST).after([side]);
            gpu.runtime.load(dag, Mode::Graph).map(|exec| (exec, left, right))
        };
        assert_eq!(expect_error(load(false), ErrorKind::Task, words).tasks(), ["middle"]);
        let stream = streams.lock().unwrap()[0].clone();
        assert_eq!(stream.capture_state()?, CaptureStatus::None, "{words}, {cost_us}");

        let (mut exec, left, right) = load(true)?;
        exec.submit()?.wait()?;
        assert_eq!((exec.read(left)?, exec.read(right)?), (vec![101; LEN], vec![11; LEN]), "{words}, {cost_us}");
        assert!(exec.stats().captures >= 2, "the rest stays in graphs: {exec:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn cudarcs_tracking() -> Result {
    let gpu = Gpu::new()?;
    let (other, source) = (gpu.context.new_stream()?, gpu.slice(5)?);
    for dropped_first in ["the graph", "the slice", "both"] {
        // Only the slice's own events know of this write.
        let (mut dag, mut slice) = (Dag::new(), gpu.slice(0)?);
        let mut launch = other.launch_builder(&gpu.kernel);
        // SAFETY: both slices have `LEN` elements.
        unsafe { launch.arg(&source).arg(&mut slice).arg(&0u32).arg(&(10 * SLOW)).launch(ONE_BLOCK)? };
        let x = dag.adopt("x", slice);
        gpu.task(&mut dag, [x, x], 1, FAST);
        let mut exec = gpu.runtime.load(dag, Mode::Graph)?;
        exec.submit()?.wait()?;
        assert_eq!(exec.read(x)?, [6; LEN], "{dropped_first}");

        drop(exec.submit()?);
        match dropped_first {
            "the graph" => {
                let slice = exec.take(x)?.into_slice().unwrap();
                drop(exec);
                assert_eq!(gpu.read(&other, &slice)?, [7; LEN]);
            }
            "the slice" => drop((exec.take(x)?, exec)),
            _ => drop(exec),
        }
        gpu.context.check_err()?;
        assert!(gpu.context.is_managing_stream_synchronization(), "{dropped_first}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn wrong_context() -> Result {
    let (primary, apart) = (Gpu::new()?, Gpu::apart()?);
    for (gpu, other) in [(&primary, None), (&primary, Some(&apart)), (&apart, None), (&apart, Some(&primary))] {
        for (mode, host) in cases() {
            let case = format!("{mode}, host {host}, primary {}, other {}", gpu.context.is_primary(), other.is_some());
            let mut dag = Dag::new();
            let (x, y) = (dag.adopt("x", gpu.slice(1)?), dag.buffer::<u32>("y", LEN));
            gpu.task(&mut dag, [x, x], 10, FAST);
            if host {
                through_the_host(&mut dag, x);
            }
            let state = StreamState::new(|stream| Ok(stream.alloc_zeros::<u32>(LEN)?));
            // SAFETY: the copies are on the given stream, between the declared ranges and the state.
            unsafe {
                dag.task("copy").accesses([x.read(), y.write()]).library_with(&state, move |call, scratch| {
                    call.stream().memcpy_dtod(&call.read(x)?, scratch)?;
                    Ok(call.stream().memcpy_dtod(scratch, &mut call.write(y)?)?)
                })
            };
            let elsewhere = move || -> Result {
                other.map(|other| other.context.bind_to_thread()).transpose()?;
                let before = other.map(|other| other.context.cu_ctx());
                let unchanged = |step: &str| assert_eq!(ctx::get_current(), Ok(before), "{case}: after {step}");
                let mut exec = Runtime::on(&gpu.context)?.load(dag, mode)?;
                unchanged("load");
                let run = exec.submit_after(&gpu.stream)?;
                unchanged("submit");
                run.wait()?;
                assert_eq!(exec.read(y)?, [11; LEN], "{case}");
                unchanged("wait and read");
                drop((exec.submit()?, exec, run));
                unchanged("drop");
                Ok(())
            };
            std::thread::scope(|scope| scope.spawn(elsewhere).join()).unwrap()?;
            gpu.context.check_err()?;
        }
    }
    Ok(())
}
