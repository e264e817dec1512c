//! Events and capture by hand, with no DAG: ordering two streams, timing them, and replaying both as a graph.
//!
//! `cargo run --example primitives` (needs a GPU and NVRTC)

mod common;

use common::{Result, gpu};
use cudag::primitives::{CaptureMode, Event, Readiness, StreamExt};
use cudarc::driver::{CudaStream, DevicePtr, LaunchConfig, PushKernelArg};

const CODE: &str = r#"
extern "C" __global__ void append_digit(unsigned* x, unsigned digit) {
    const unsigned before = *(volatile unsigned*)x;
    for (long long start = clock64(); clock64() - start < 2000000;) {}
    *x = 10 * before + digit;
}"#;

fn main() -> Result {
    let context = gpu::context()?;
    let (first, second) = (context.new_stream()?, context.new_stream()?);
    let (kernel, x) = (gpu::compile(&context, CODE, "append_digit")?, first.alloc_zeros::<u32>(1)?);
    // A plain address keeps cudarc's own events, which cannot be captured, out of the launches.
    let address = x.device_ptr(&first).0;
    let append_digit = |stream: &CudaStream, digit: u32| {
        let one_thread = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: `x` outlives every launch, and events order them.
        unsafe { stream.launch_builder(&kernel).arg(&address).arg(&digit).launch(one_thread) }
    };
    let there_and_back = || -> Result {
        append_digit(&first, 1)?;
        second.wait_for(&Event::untimed(&context)?.record(&first)?)?;
        append_digit(&second, 2)?;
        Ok(first.wait_for(&Event::untimed(&context)?.record(&second)?)?)
    };

    let start = Event::timed(&context)?.record(&first)?;
    there_and_back()?;
    let end = Event::timed(&context)?.record(&first)?;
    while end.query()? == Readiness::NotReady {
        std::thread::yield_now();
    }
    println!("Two kernels on two streams took {:?}.", end.elapsed_since(&start)?);

    // An early return would end the capture too.
    let capture = first.capture(CaptureMode::ThreadLocal)?;
    there_and_back()?;
    println!("While capturing, the second stream is {:?}.", second.capture_state()?);
    let graph = capture.finish()?;
    println!("The graph has {} nodes.", graph.node_count()?);
    // SAFETY: `x` and the kernel outlive the launches, which are on one stream.
    let mut replay = unsafe { graph.instantiate()? };
    replay.launch(&first)?;
    replay.launch(&first)?;

    let digits = first.clone_dtoh(&x)?;
    first.wait_idle()?;
    common::check("the digits", &digits, &[12_12_12], 0.0)?;
    println!("One run by hand and two replays ran in order.");
    Ok(())
}
