//! One DAG across two green contexts, a separate context, and the last device's primary one.
//!
//! `cargo run --example contexts [-- --gpu | --sim]`

mod common;

use cudag::{Buffer, BufferSpec, Context, ContextSpec, Dag, Kernel, Launch, Source};

const CODE: &str = r#"
extern "C" __global__ void append_digit(unsigned* x, unsigned digit, unsigned len) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < len) x[at] = 10 * x[at] + digit;
}"#;
const HALF: usize = 1 << 14;

/// The digits of the result tell which tasks ran, and in what order.
fn append_digit(dag: &mut Dag, kernel: Kernel, context: Context, x: Buffer<u32>, digit: u32) {
    let task = dag.task(format!("append{digit}")).context(context);
    // SAFETY: the kernel touches the first `len` elements of its argument, and nothing else.
    unsafe { task.launch(kernel, Launch::over(x.len()), (x.update(), digit, x.len() as u32)) }.twin(move |host| {
        host.write(x)?.iter_mut().for_each(|x| *x = 10 * *x + digit);
        Ok(())
    });
}

fn main() -> common::Result {
    let runtime = common::runtime()?;
    let last_device = runtime.devices()?.len() as u32 - 1;
    let mut dag = Dag::new();
    let kernel = dag.kernel("append_digit", Source::cuda(CODE));
    let (input, output) = (dag.input::<u32>("input", 2 * HALF), dag.output::<u32>("output", 2 * HALF));

    // Green contexts split a device's SMs, and share its memory.
    let mut x = dag.buffer::<u32>("near", 2 * HALF);
    dag.task("upload").copy(input, x);
    for (name, half, digit) in [("left", x.range(..HALF), 1), ("right", x.range(HALF..), 2)] {
        let context = dag.context(name, ContextSpec::green(0, 16));
        append_digit(&mut dag, kernel, context, half, digit);
    }

    // A separate context or another device has memory of its own, which a copy reaches.
    for (name, spec, digit) in [("apart", ContextSpec::separate(0), 3), ("last", ContextSpec::primary(last_device), 4)]
    {
        let context = dag.context(name, spec);
        let there = dag.buffer_with(name, 2 * HALF, BufferSpec::device().context(context));
        dag.task(format!("to_{name}")).copy(x, there);
        append_digit(&mut dag, kernel, context, there, digit);
        x = there;
    }
    dag.task("download").copy(x, output);

    let mut exec = runtime.load(dag, common::MODES[0])?;
    for (first, mode) in (0..).zip(common::MODES) {
        exec.reconfigure(mode)?;
        let values = Vec::from_iter((first..).take(2 * HALF));
        exec.write(input, &values)?;
        exec.submit()?.wait()?;
        let expected = values.iter().enumerate().map(|(at, x)| 1000 * x + if at < HALF { 134 } else { 234 });
        common::check(&format!("{mode} mode"), exec.host(output)?, &Vec::from_iter(expected), 0.0)?;
        println!("{mode}: right, through devices 0 and {last_device}");
    }
    Ok(())
}
