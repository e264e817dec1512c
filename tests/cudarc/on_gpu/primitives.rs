//! `cudag::primitives`.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::{Duration, Instant};

use cudag::ErrorKind;
use cudag::primitives::CaptureMode::{Global, Relaxed, ThreadLocal};
use cudag::primitives::Readiness::{NotReady, Ready};
use cudag::primitives::{CaptureStatus, Event, Recorded, StreamExt};
use cudarc::driver::result;

use super::*;
use crate::{as_child, child, expect_error, expect_pass};

impl Gpu {
    /// Slowly adds 1 to `x`, on its own stream.
    fn bump(&self, x: &Shared) -> Result {
        self.add(&self.stream, [x.address; 2], 1, SLOW)
    }

    /// Whether this thread may allocate, which is unsafe during a capture. What it got is for [`Gpu::free`].
    fn allocate(&self) -> Result<Option<u64>> {
        self.context.bind_to_thread()?;
        // SAFETY: the memory is never used.
        Ok(unsafe { result::malloc_sync(256) }.ok())
    }

    fn free(&self, addresses: impl IntoIterator<Item = u64>) -> Result {
        // SAFETY: each came from `allocate`.
        Ok(addresses.into_iter().try_for_each(|address| unsafe { result::free_sync(address) })?)
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_kind_of_event_follows_its_latest_record() -> Result {
    fn check<K>(kind: &str, gpu: &Gpu, event: Event<K>) -> Result {
        let x = gpu.shared(0)?;
        let event = event.record(&gpu.stream)?;
        event.synchronize()?;
        assert_eq!(event.query()?, Ready, "{kind}");
        gpu.bump(&x)?;
        assert_eq!(event.query()?, Ready, "{kind}: later work does not count");
        event.record(&gpu.stream)?;
        assert_eq!(event.query()?, NotReady, "{kind}");
        event.synchronize()?;
        assert_eq!(event.query()?, Ready, "{kind}");
        Ok(())
    }
    let gpu = Gpu::new()?;
    check("timed", &gpu, Event::timed(&gpu.context)?)?;
    check("timed, blocking", &gpu, Event::timed_blocking(&gpu.context)?)?;
    check("untimed", &gpu, Event::untimed(&gpu.context)?)?;
    check("untimed, blocking", &gpu, Event::untimed_blocking(&gpu.context)?)?;
    check("interprocess", &gpu, Event::interprocess(&gpu.context, false)?)?;
    check("interprocess, blocking", &gpu, Event::interprocess(&gpu.context, true)?)
}

#[test]
#[ignore = "needs a GPU"]
fn elapsed_time_spans_the_work_and_is_never_negative() -> Result {
    let gpu = Gpu::new()?;
    let (x, clock) = (gpu.shared(0)?, Instant::now());
    let start = Event::timed(&gpu.context)?.record(&gpu.stream)?;
    gpu.bump(&x)?;
    let end = Event::timed_blocking(&gpu.context)?.record(&gpu.stream)?;
    let elapsed = end.elapsed_since(&start)?;
    // No GPU has a clock of 4 GHz.
    let possible = Duration::from_nanos(SLOW as u64 / 4)..=clock.elapsed();
    assert!(possible.contains(&elapsed), "{elapsed:?} is not in {possible:?}");
    expect_error(start.elapsed_since(&end), ErrorKind::Invalid, "after the end event");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_stream_tells_its_priority_and_whether_it_is_idle() -> Result {
    let gpu = Gpu::new()?;
    assert_eq!((gpu.stream.priority()?, gpu.context.new_stream_with_priority(-1)?.priority()?), (0, -1));
    let x = gpu.shared(0)?;
    gpu.bump(&x)?;
    assert_eq!(gpu.stream.query()?, NotReady);
    gpu.stream.wait_idle()?;
    assert_eq!(gpu.stream.query()?, Ready);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_stream_waits_for_an_event_of_any_context() -> Result {
    let (gpu, apart) = (Gpu::new()?, Gpu::apart()?);
    for waiter in [gpu.context.new_stream()?, apart.stream.clone()] {
        let x = gpu.shared(0)?;
        gpu.bump(&x)?;
        let event = Event::untimed(&gpu.context)?.record(&gpu.stream)?;
        waiter.wait_for(&event)?;
        let waited = Event::untimed(waiter.context())?.record(&waiter)?;
        waited.synchronize()?;
        assert_eq!(event.query()?, Ready);
        assert_eq!(result::ctx::get_current()?, Some(gpu.context.cu_ctx()));
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_capture_spans_its_forks_and_runs_only_when_launched() -> Result {
    let gpu = Gpu::new()?;
    let (fork, mut ids) = (gpu.context.new_stream()?, Vec::new());
    for mode in [Global, ThreadLocal, Relaxed] {
        let (x, y) = (gpu.shared(0)?, gpu.shared(0)?);
        let capture = gpu.stream.capture(mode)?;
        let status = gpu.stream.capture_state()?;
        assert!(matches!(status, CaptureStatus::Active { .. }) && !ids.contains(&status), "{status:?} after {ids:?}");
        ids.push(status);
        gpu.bump(&x)?;
        assert_eq!(fork.capture_state()?, CaptureStatus::None, "{mode:?}");
        fork.wait_for(&Event::untimed(&gpu.context)?.record(&gpu.stream)?)?;
        assert_eq!(fork.capture_state()?, status, "{mode:?}");
        gpu.add(&fork, [x.address, y.address], 10, FAST)?;
        let joined = Event::untimed(&gpu.context)?.record(&fork)?;
        gpu.stream.wait_for(&joined)?;
        let graph = capture.finish()?;
        assert_eq!((graph.node_count()?, fork.capture_state()?), (2, CaptureStatus::None), "{mode:?}");
        // A failed query is not mistaken for one that is not ready.
        expect_error(joined.query(), ErrorKind::Driver, "cuEventQuery");

        // SAFETY: both slices outlive the launches.
        let mut graph = unsafe { graph.instantiate()? };
        graph.launch(&fork)?;
        graph.launch(&fork)?;
        assert_eq!(gpu.read(&fork, &y.slice)?, [12; LEN], "{mode:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_capture_mode_decides_which_threads_may_allocate() -> Result {
    let gpu = Gpu::new()?;
    for (mode, allowed) in [(Global, [false, false]), (ThreadLocal, [false, true]), (Relaxed, [true, true])] {
        let here = gpu.stream.capture(mode).map(|_capture| gpu.allocate())??;
        let elsewhere = || std::thread::scope(|scope| scope.spawn(|| gpu.allocate()).join()).unwrap();
        let there = gpu.stream.capture(mode).map(|_capture| elsewhere())??;
        assert_eq!([here.is_some(), there.is_some()], allowed, "{mode:?}");
        gpu.free(here.into_iter().chain(there))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_thread_exchanges_its_mode_to_allocate_during_a_capture() -> Result {
    let gpu = Gpu::new()?;
    assert_eq!([ThreadLocal.exchange()?, Relaxed.exchange()?, Global.exchange()?], [Global, ThreadLocal, Relaxed]);
    let capture = gpu.stream.capture(ThreadLocal)?;
    let before = Relaxed.exchange()?;
    let address = gpu.allocate()?;
    before.exchange()?;
    capture.finish()?;
    gpu.free([address.ok_or("it was refused")?])
}

#[test]
#[ignore = "needs a GPU"]
fn the_guard_ends_a_capture_that_is_abandoned_or_invalidated() -> Result {
    let gpu = Gpu::new()?;
    let x = gpu.shared(0)?;
    let unwound = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let _capture = gpu.stream.capture(ThreadLocal).unwrap();
        gpu.bump(&x).unwrap();
        std::panic::resume_unwind(Box::new(7u8))
    }));
    assert!(unwound.is_err_and(|payload| payload.is::<u8>()));
    assert_eq!(gpu.stream.capture_state()?, CaptureStatus::None);

    let capture = gpu.stream.capture(ThreadLocal)?;
    expect_error(gpu.stream.wait_idle(), ErrorKind::Driver, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED");
    assert_eq!(gpu.stream.capture_state()?, CaptureStatus::Invalidated);
    expect_error(capture.finish(), ErrorKind::Driver, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED");
    assert_eq!(gpu.stream.capture_state()?, CaptureStatus::None);
    gpu.bump(&x)?;
    assert_eq!(gpu.read(&gpu.stream, &x.slice)?, [1; LEN]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn an_error_has_its_name_its_call_and_a_backtrace_when_enabled() -> Result {
    let Some(enabled) = as_child() else {
        let test = "on_gpu::primitives::an_error_has_its_name_its_call_and_a_backtrace_when_enabled";
        return ["0", "1"].into_iter().try_for_each(|on| expect_pass(child(test, on)?.env("RUST_LIB_BACKTRACE", on)));
    };
    let (gpu, apart) = (Gpu::new()?, Gpu::apart()?);
    let error = expect_error(Event::untimed(&gpu.context)?.record(&apart.stream), ErrorKind::Driver, "INVALID_HANDLE");
    let cause = error.driver().ok_or("no driver error")?;
    assert_eq!((cause.call, cause.code, &*cause.name), ("cuEventRecordWithFlags", 400, "CUDA_ERROR_INVALID_HANDLE"));
    assert_eq!(error.backtrace().is_some(), enabled == "1");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn an_interprocess_event_shows_another_processs_work() -> Result {
    let gpu = Gpu::new()?;
    if let Some(handle) = as_child() {
        let (handle, x) = (serde_json::from_str::<Vec<u8>>(&handle)?[..].try_into()?, gpu.shared(0)?);
        // SAFETY: the parent keeps its event until this process has ended.
        let event = unsafe { Recorded::from_ipc_handle(&gpu.context, handle)? };
        gpu.add(&gpu.stream, [x.address; 2], 1, 20 * SLOW)?;
        event.record(&gpu.stream)?;
        println!("recorded");
        return Ok(std::io::stdin().read(&mut [0]).map(drop)?);
    }
    assert!(Event::untimed(&gpu.context)?.record(&gpu.stream)?.ipc_handle().is_err());
    let event = Event::interprocess(&gpu.context, false)?.record(&gpu.stream)?;
    event.synchronize()?;
    let handle = serde_json::to_string(&event.ipc_handle()?[..])?;
    let mut command = child("on_gpu::primitives::an_interprocess_event_shows_another_processs_work", &handle)?;
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(std::io::Result::ok);
    let recorded = lines.any(|line| line.ends_with("recorded"));
    let seen = [event.query(), event.synchronize().and_then(|()| event.query())];
    // Waiting closes the child's input, which lets it end.
    assert!(process.wait()?.success() && recorded, "the child failed");
    assert_eq!(seen.into_iter().collect::<cudag::Result<Vec<_>>>()?, [NotReady, Ready]);
    Ok(())
}
