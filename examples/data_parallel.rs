//! The backward pass of data-parallel training: each layer's all-reduce overlaps the next layer's compute.
//!
//! ```sh
//! cargo build --release --features nccl --example data_parallel
//! mpirun -n 2 target/release/examples/data_parallel ID_FILE
//! ```
//!
//! `ID_FILE` is a new path that every rank can read. For two ranks on one GPU, see `docs/several-gpus.md`.

mod common;

use std::path::Path;
use std::time::{Duration, Instant};

use common::Result;
use cudag::{Communicator, Dag, Launch, Mode, Reduce, Runtime, Source};
use cudarc::driver::CudaContext;

// Whole numbers stand in for a model's, so that the sums are exact in any order.
const CODE: &str = r#"
extern "C" __global__ void backward(float* signal, float* gradient) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    signal[at] += 1;
    gradient[at] = signal[at] * (at % 7);
}
extern "C" __global__ void descend(const float* gradient, float* weights) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    weights[at] -= gradient[at];
}"#;
const LAYERS: usize = 4;
const WIDTH: usize = 1 << 16;
const STEPS: usize = 3;

/// The first of these variables that is set: Open MPI's, or MPICH's.
fn from_mpi(names: [&str; 2]) -> Result<usize> {
    let value = names.iter().find_map(|name| std::env::var(name).ok());
    Ok(value.ok_or_else(|| format!("{} is not set: run this under mpirun", names[0]))?.parse()?)
}

/// Rank 0 makes the id, and the others wait for its file.
fn share_id(file: &Path, rank: usize) -> Result<[u8; 128]> {
    if rank == 0 {
        let id = Communicator::unique_id()?;
        let created = std::fs::File::create_new(file).and_then(|mut file| std::io::Write::write_all(&mut file, &id));
        return created.map(|()| id).map_err(|error| format!("{}: {error}", file.display()).into());
    }
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(30) {
        if let Ok(Ok(id)) = std::fs::read(file).map(TryInto::try_into) {
            return Ok(id);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Err(format!("rank 0 has not written {}", file.display()).into())
}

fn main() -> Result {
    let _first_gpu = common::gpu::context()?;
    let file = std::env::args_os().nth(1).ok_or("usage: mpirun -n RANKS data_parallel ID_FILE")?;
    let rank = from_mpi(["OMPI_COMM_WORLD_RANK", "PMI_RANK"])?;
    let ranks = from_mpi(["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"])?;
    let local_rank = from_mpi(["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"]).unwrap_or(rank);
    let context = CudaContext::new(local_rank % CudaContext::device_count()? as usize)?;
    let communicator = Communicator::new(&context, share_id(file.as_ref(), rank)?, rank, ranks);
    if rank == 0 {
        std::fs::remove_file(file)?;
    }

    let mut dag = Dag::new();
    let group = dag.group("world", communicator?);
    let [backward, descend] = ["backward", "descend"].map(|name| dag.kernel(name, Source::cuda(CODE)));
    let (batch, signal) = (dag.input::<f32>("batch", WIDTH), dag.temp::<f32>("signal", WIDTH));
    let weights = dag.buffer::<f32>("weights", LAYERS * WIDTH);
    dag.task("upload").copy(batch, signal);
    for layer in 0..LAYERS {
        let (gradient, each) = (dag.temp::<f32>(format!("gradient{layer}"), WIDTH), Launch::over(WIDTH));
        let weights = weights.range(layer * WIDTH..(layer + 1) * WIDTH);
        // SAFETY: each kernel has a thread for each element of its arguments, and touches nothing else.
        unsafe {
            dag.task(format!("backward{layer}")).launch(backward, each, (signal.update(), gradient.write()));
            dag.task(format!("reduce{layer}")).all_reduce(&group, gradient, Reduce::Sum);
            dag.task(format!("descend{layer}")).launch(descend, each, (gradient.read(), weights.update()));
        }
    }

    let mut exec = Runtime::on(&context)?.load(dag, Mode::Events)?;
    let sample = |rank: usize, step: usize| 10 * rank + step;
    for mode in [Mode::Events, Mode::Graph] {
        exec.reconfigure(mode)?;
        exec.write(weights, &vec![0.0; weights.len()])?;
        for step in 0..STEPS {
            exec.host_mut(batch)?.fill(sample(rank, step) as f32);
            exec.submit()?.wait_timeout(Duration::from_secs(60))?;
        }
        let expected = (0..weights.len()).map(|at| {
            let signals = (0..ranks).flat_map(|rank| (0..STEPS).map(move |step| sample(rank, step) + at / WIDTH + 1));
            -((signals.sum::<usize>() * (at % WIDTH % 7)) as f32)
        });
        common::check(&format!("rank {rank}, {mode} mode"), &exec.read(weights)?, &Vec::from_iter(expected), 0.0)?;
        println!("rank {rank} of {ranks}, {mode}: the weights hold every rank's gradients");
    }
    Ok(())
}
