//! `y = a * x` in four chunks, whose uploads, kernels and downloads overlap. No stream or event is named.
//!
//! `cargo run --example quickstart [-- --gpu | --sim]`

mod common;

use cudag::{Dag, Launch, Source};

const CODE: &str = r#"
extern "C" __global__ void scale(float* x, float a, unsigned len) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < len) x[at] *= a;
}"#;
const CHUNK: usize = 1 << 16;
const LEN: usize = 4 * CHUNK;

fn main() -> common::Result {
    let mut dag = Dag::new();
    let (x, y) = (dag.input::<f32>("x", LEN), dag.output::<f32>("y", LEN));
    let on_device = dag.temp::<f32>("on_device", LEN);
    let a = dag.param("a", 1.0f32);
    let scale = dag.kernel("scale", Source::cuda(CODE));

    // The order follows from what each task reads and writes.
    for chunk in 0..LEN / CHUNK {
        let [x, part, y] = [x, on_device, y].map(|buffer| buffer.range(chunk * CHUNK..(chunk + 1) * CHUNK));
        dag.task(format!("upload{chunk}")).copy(x, part);
        let task = dag.task(format!("scale{chunk}"));
        // SAFETY: the kernel touches the first `len` elements of its argument, and nothing else.
        let task = unsafe { task.launch(scale, Launch::over(CHUNK), (part.update(), a, CHUNK as u32)) };
        // Only `sim` needs a twin.
        task.twin(move |host| {
            let a = host.param(a)?;
            host.write(part)?.iter_mut().for_each(|x| *x *= a);
            Ok(())
        });
        dag.task(format!("download{chunk}")).copy(part, y);
    }

    let mut exec = common::runtime()?.load(dag, cudag::Mode::Graph)?;
    let input = common::random(1, LEN);
    exec.write(x, &input)?;
    for factor in [2.0, -0.5, 8.0] {
        exec.set(a, factor)?;
        exec.submit()?.wait()?;
        common::check("y", exec.host(y)?, &Vec::from_iter(input.iter().map(|x| factor * x)), 0.0)?;
        println!("y = {factor} * x is right");
    }
    Ok(())
}
