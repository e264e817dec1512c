//! `out = x * x + matrix * x`, a kernel beside a cuBLAS call: first with hand-wired events, then with cudag.
//!
//! `cargo run --example from_cudarc` (needs a GPU, NVRTC and cuBLAS)

mod common;

use std::sync::Arc;

use common::Result;
use common::gpu::{self, Blas};
use cudag::{Dag, Launch, Mode, Runtime, StreamState};
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_T;
use cudarc::cublas::{Gemv, GemvConfig};
use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};

const CODE: &str = r#"
extern "C" __global__ void square(const float* x, float* out) { out[threadIdx.x] = x[threadIdx.x] * x[threadIdx.x]; }
extern "C" __global__ void add(const float* x, float* out) { out[threadIdx.x] += x[threadIdx.x]; }
"#;
const N: usize = 512;
const GEMV: GemvConfig<f32> =
    GemvConfig { trans: CUBLAS_OP_T, m: N as i32, n: N as i32, alpha: 1.0, lda: N as i32, incx: 1, beta: 0.0, incy: 1 };

/// What the program has either way.
struct Program {
    stream: Arc<CudaStream>,
    square: CudaFunction,
    add: CudaFunction,
    matrix: CudaSlice<f32>,
    x: CudaSlice<f32>,
    out: CudaSlice<f32>,
}

fn by_hand(Program { stream, square, add, matrix, x, mut out }: Program) -> Result<Vec<f32>> {
    let side = stream.context().new_stream()?;
    let (state, mut product) = (Blas::new(&side)?, side.alloc_zeros::<f32>(N)?);
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (N as u32, 1, 1), shared_mem_bytes: 0 };

    let uploaded = stream.record_event(None)?;
    side.wait(&uploaded)?;
    // SAFETY: every length is `N` or `N * N`, and the two events order the streams.
    unsafe {
        stream.launch_builder(&square).arg(&x).arg(&mut out).launch(config)?;
        state.blas.gemv(GEMV, &matrix, &x, &mut product)?;
        let multiplied = side.record_event(None)?;
        stream.wait(&multiplied)?;
        stream.launch_builder(&add).arg(&product).arg(&mut out).launch(config)?;
    }
    let result = stream.clone_dtoh(&out)?;
    stream.synchronize()?;
    Ok(result)
}

fn with_cudag(Program { stream, square, add, matrix, x, out }: Program) -> Result<Vec<f32>> {
    let mut dag = Dag::new();
    let (matrix, x, out) = (dag.adopt("matrix", matrix), dag.adopt("x", x), dag.adopt("out", out));
    let (square, add) = (dag.kernel("square", square), dag.kernel("add", add));
    let product = dag.temp::<f32>("product", N);

    // SAFETY: every length is `N` or `N * N`, and each task touches only what it declares.
    unsafe {
        dag.task("square").launch(square, Launch::new(1, N), (x.read(), out.write()));
        dag.task("multiply").accesses([matrix.read(), x.read(), product.write()]).library_with(
            &StreamState::new(Blas::new),
            move |call, state| {
                Ok(state.blas.gemv(GEMV, &call.read(matrix)?, &call.read(x)?, &mut call.write(product)?)?)
            },
        );
        dag.task("add").launch(add, Launch::new(1, N), (product.read(), out.update()));
    }
    let mut exec = Runtime::on(stream.context())?.load(dag, Mode::Graph)?;
    exec.submit_after(&stream)?.wait()?;

    let out = exec.take(out)?.into_slice().expect("it was adopted from a slice");
    let result = stream.clone_dtoh(&out)?;
    stream.synchronize()?;
    Ok(result)
}

fn main() -> Result {
    let context = gpu::context()?;
    // SAFETY: both versions order their own streams. `by_hand` would not need its events with tracking on, and would
    // pay for more of them; cudag works with either setting.
    unsafe { context.disable_event_tracking() };
    let (stream, matrix, x) = (context.new_stream()?, common::random(1, N * N), common::random(2, N));
    let program = || -> Result<Program> {
        Ok(Program {
            stream: stream.clone(),
            square: gpu::compile(&context, CODE, "square")?,
            add: gpu::compile(&context, CODE, "add")?,
            matrix: stream.clone_htod(&matrix)?,
            x: stream.clone_htod(&x)?,
            out: stream.alloc_zeros(N)?,
        })
    };
    let expected = Vec::from_iter(matrix.chunks(N).zip(&x).map(|(row, own)| own * own + common::dot(row, &x)));
    common::check("by hand", &by_hand(program()?)?, &expected, 1e-3)?;
    common::check("with cudag", &with_cudag(program()?)?, &expected, 1e-3)?;
    println!("Both versions agree with the CPU.");
    Ok(())
}
