//! Motion detection on frames of varying size, three in flight. Each frame is compared with a running background
//! model, the one thing that is ordered from frame to frame.
//!
//! `cargo run --example streaming [-- --gpu | --sim]`

mod common;

use common::Result;
use cudag::{Batch, Buffer, Dag, Launch, Mode, Options, Output, Param, Source};

const CODE: &str = r#"
extern "C" __global__ void smooth(const unsigned char* frame, unsigned char* out, unsigned len) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < len) out[at] = (frame[at] + frame[min(at + 1, len - 1)]) / 2;
}
extern "C" __global__ void subtract(const unsigned char* frame, int* background, unsigned char* motion, unsigned len) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= len) return;
    int change = 256 * frame[at] - background[at];
    background[at] += change / 8;
    motion[at] = abs(change) / 256;
}"#;
const MOST_PIXELS: usize = 160 * 120;
const FRAMES: u64 = 50;

fn smooth(frame: &[u8]) -> Vec<u8> {
    (0..frame.len()).map(|at| frame[at].midpoint(frame[(at + 1).min(frame.len() - 1)])).collect()
}

fn subtract(frame: &[u8], background: &mut [i32]) -> Vec<u8> {
    let motion = |(&pixel, background): (&u8, &mut i32)| {
        let change = 256 * i32::from(pixel) - *background;
        *background += change / 8;
        (change.abs() / 256) as u8
    };
    frame.iter().zip(background).map(motion).collect()
}

#[derive(Clone, Copy)]
struct Detector {
    pixels: Param<u32>,
    input: Buffer<u8>,
    output: Buffer<u8>,
}

impl Detector {
    fn declare(dag: &mut Dag) -> Self {
        let pixels = dag.param("pixels", MOST_PIXELS as u32);
        let (input, output) = (dag.input("input", MOST_PIXELS), dag.output("output", MOST_PIXELS));
        let [frame, even, motion] = ["frame", "even", "motion"].map(|name| dag.temp::<u8>(name, MOST_PIXELS));
        let background = dag.buffer::<i32>("background", MOST_PIXELS);
        let kernels = ["smooth", "subtract"].map(|name| dag.kernel(name, Source::cuda(CODE)));

        dag.task("upload").copy_len(input, frame, pixels);
        // SAFETY: each kernel touches the first `pixels` elements of its arguments. The copies refuse a larger number.
        unsafe {
            let args = (frame.read(), even.produce(), pixels);
            dag.task("smooth").launch(kernels[0], Launch::over(pixels), args).twin(move |host| {
                let used = ..host.param(pixels)? as usize;
                host.write(even)?[used].copy_from_slice(&smooth(&host.read(frame)?[used]));
                Ok(())
            });
            let args = (even.read(), background.update(), motion.produce(), pixels);
            dag.task("subtract").launch(kernels[1], Launch::over(pixels), args).twin(move |host| {
                let used = ..host.param(pixels)? as usize;
                host.write(motion)?[used].copy_from_slice(&subtract(&host.read(even)?[used], host.write(background)?));
                Ok(())
            });
        }
        dag.task("download").copy_len(motion, output, pixels);
        Self { pixels, input, output }
    }

    fn fill(self, frame: &[u8], batch: &mut Batch) -> cudag::Result<()> {
        batch.input(self.input.range(..frame.len()))?.copy_from_slice(frame);
        batch.set(self.pixels, frame.len() as u32)
    }

    fn motion(self, output: &Output) -> cudag::Result<Vec<u8>> {
        Ok(output.get(self.output.range(..output.param(self.pixels)? as usize))?.to_vec())
    }
}

fn frame(number: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(number);
    (0..rng.usize(1..=MOST_PIXELS)).map(|_| rng.u8(..)).collect()
}

fn main() -> Result {
    let runtime = common::runtime()?;
    for mode in [Mode::Events, Mode::Graph] {
        let mut dag = Dag::new();
        let detector = Detector::declare(&mut dag);
        let mut exec = runtime.load(dag, Options::from(mode).in_flight(3))?;
        let mut pipeline = exec.pipeline()?;

        // The first frames go through an iterator,
        let motions = pipeline.map(0..FRAMES, |n, batch| detector.fill(&frame(n), batch), |done| detector.motion(done));
        let mut motions = motions.collect::<cudag::Result<Vec<_>>>()?;

        // and the rest come from another thread.
        let (mut feeder, outputs) = pipeline.split();
        std::thread::scope(|scope| {
            let camera = scope.spawn(move || {
                (FRAMES..2 * FRAMES).try_for_each(|n| {
                    let mut batch = feeder.next_batch()?;
                    detector.fill(&frame(n), &mut batch)?;
                    batch.submit()
                })
            });
            for output in outputs {
                motions.push(detector.motion(&output?)?);
            }
            camera.join().expect("the camera does not panic")
        })?;

        assert_eq!(motions.len() as u64, 2 * FRAMES);
        let mut background = vec![0; MOST_PIXELS];
        for (n, motion) in (0..).zip(&motions) {
            common::check(
                &format!("{mode} mode, frame {n}"),
                motion,
                &subtract(&smooth(&frame(n)), &mut background),
                0.0,
            )?;
        }
        println!("{mode}: {} frames agree with the CPU, one at a time", motions.len());
    }
    Ok(())
}
