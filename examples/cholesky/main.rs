//! A tiled f64 Cholesky factorization through cuBLAS and cuSOLVER, timed and checked in every mode.
//!
//! `cargo run --release --example cholesky [-- [N TILE] [--sweep]]` (needs a GPU, NVRTC, cuBLAS and cuSOLVER)

#[path = "../common/mod.rs"]
mod common;
mod tiled;

use std::sync::Arc;
use std::time::Instant;

use common::Result;
use common::gpu::{self, Blas};
use cudag::{Buffer, Executable, Mode, Options, Runtime};
use cudarc::cublas::sys::cublasDnrm2_v2;
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::{Gemm, GemmConfig};
use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg};

const RUNS: usize = 9;
const MOST_RESIDUAL: f64 = 1e-12;

/// The program's own stream, on which it makes the matrix and checks the factor.
struct Bench {
    stream: Arc<CudaStream>,
    state: Blas,
    generate: CudaFunction,
    lower_triangle: CudaFunction,
    n: usize,
}

impl Bench {
    /// Prints the median time of a factorization and the last one's residual, and gives the time in milliseconds.
    fn measure(&self, label: &str, exec: &mut Executable, matrix: Buffer<f64>, tile: usize) -> Result<f64> {
        let mut times = Vec::new();
        for _ in 0..RUNS {
            exec.with_stream(&self.stream, |call| self.generate(&call.write(matrix)?, tile))?;
            self.stream.synchronize()?;
            let start = Instant::now();
            exec.submit()?.wait()?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        times.sort_by(f64::total_cmp);
        let residual = exec.with_stream(&self.stream, |call| self.residual(&call.read(matrix)?, tile))?;
        println!("{label:<36} {:>9.2} {residual:>10.1e}", times[RUNS / 2]);
        if residual < MOST_RESIDUAL {
            Ok(times[RUNS / 2])
        } else {
            Err(format!("{label}: the residual is {residual:e}, and must be under {MOST_RESIDUAL:e}").into())
        }
    }

    fn generate(&self, a: &impl DevicePtr<f64>, tile: usize) -> Result {
        self.launch(&self.generate, &[a.device_ptr(&self.stream).0], tile)
    }

    /// `||A - L L^T|| / ||A||`, in the Frobenius norm.
    fn residual(&self, tiles: &impl DevicePtr<f64>, tile: usize) -> Result<f64> {
        let (stream, n) = (&self.stream, self.n as i32);
        let (mut a, l) = (stream.alloc_zeros(tiles.len())?, stream.alloc_zeros::<f64>(tiles.len())?);
        self.generate(&a, self.n)?;
        self.launch(&self.lower_triangle, &[tiles.device_ptr(stream).0, l.device_ptr(stream).0], tile)?;
        let (whole, transa, transb) = (self.norm(&a)?, CUBLAS_OP_N, CUBLAS_OP_T);
        let shape = GemmConfig { transa, transb, m: n, n, k: n, alpha: -1.0, lda: n, ldb: n, beta: 1.0, ldc: n };
        // SAFETY: all three are `n` by `n`.
        unsafe { self.state.blas.gemm(shape, &l, &l, &mut a)? };
        Ok(self.norm(&a)? / whole)
    }

    fn norm(&self, x: &CudaSlice<f64>) -> Result<f64> {
        let (address, mut norm) = (x.device_ptr(&self.stream).0, f64::NAN);
        // SAFETY: the length is the slice's, and the call returns once it has written `norm`.
        unsafe { cublasDnrm2_v2(*self.state.blas.handle(), x.len() as i32, address as _, 1, &mut norm).result()? };
        Ok(norm)
    }

    fn launch(&self, kernel: &CudaFunction, matrices: &[u64], tile: usize) -> Result {
        let (mut launch, n, tile) = (self.stream.launch_builder(kernel), self.n as u32, tile as u32);
        matrices.iter().for_each(|address| _ = launch.arg(address));
        // SAFETY: both kernels take `n` by `n` matrices and then these sizes, and only this stream uses them now.
        unsafe { launch.arg(&n).arg(&tile).launch(LaunchConfig::for_num_elems(n * n))? };
        Ok(())
    }
}

fn sizes() -> Result<(usize, usize)> {
    let given = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).map(|arg| arg.parse().unwrap_or(0));
    match given.collect::<Vec<usize>>()[..] {
        [] => Ok((8192, 512)),
        // cuBLAS counts elements in an `int`.
        [n @ 1..=32768, tile] if n.is_multiple_of(tile) => Ok((n, tile)),
        _ => Err("usage: cholesky [N TILE] [--sweep], where N is a multiple of TILE and at most 32768".into()),
    }
}

fn main() -> Result {
    let ((n, tile), context) = (sizes()?, gpu::context()?);
    let (runtime, stream) = (Runtime::on(&context)?, context.new_stream()?);
    let kernel = |name| gpu::compile(&context, include_str!("kernels.cu"), name);
    let (generate, lower_triangle) = (kernel("generate")?, kernel("lower_triangle")?);
    let bench = Bench { state: Blas::new(&stream)?, stream, generate, lower_triangle, n };

    let (dag, matrix) = tiled::factorization(n, tile);
    println!("{}: n = {n}, tile {tile}, {} tasks, median of {RUNS} runs", context.name()?, dag.check()?.tasks);
    println!("{:<36} {:>9} {:>10}", "", "ms", "residual");
    let mut exec = runtime.load(dag, Mode::Serial)?;
    let serial = bench.measure("one stream", &mut exec, matrix, tile)?;

    // The planner cannot know what a closure costs, so it is measured.
    exec.with_stream(&bench.stream, |call| bench.generate(&call.write(matrix)?, tile))?;
    exec.profile()?;
    let mut measure = |label: &str, options: Options| {
        exec.reconfigure(options)?;
        bench.measure(label, &mut exec, matrix, tile)
    };
    measure("events", Mode::Events.into())?;
    let graph = measure("graph", Mode::Graph.into())?;
    if common::has_flag("--sweep") {
        for (streams, priorities) in [16, 32, 64].into_iter().flat_map(|streams| [(streams, true), (streams, false)]) {
            let label = format!("graph, {streams} streams, priorities {}", if priorities { "on" } else { "off" });
            measure(&label, Options::from(Mode::Graph).streams(streams).priorities(priorities))?;
        }
    }

    // With one tile, the DAG is one call.
    let (dag, matrix) = tiled::factorization(n, n);
    bench.measure("cuSOLVER's single call", &mut runtime.load(dag, Mode::Serial)?, matrix, n)?;
    println!("The graph is {:.2} times as fast as one stream.", serial / graph);
    Ok(())
}
