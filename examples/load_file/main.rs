//! Runs a graph file: finds its buffers and parameters by name, and supplies the closure that it calls.
//!
//! `cargo run --example load_file [-- --gpu | --sim]`, from the root of the repository

#[path = "../common/mod.rs"]
mod common;

use cudag::{Dag, Mode};

fn main() -> common::Result {
    let mut dag = Dag::open("examples/load_file/graph.toml")?;
    let find = |name| dag.find_buffer::<f32>(name);
    let (input, x, squares, total) = (find("input")?, find("x")?, find("squares")?, find("total")?);
    let gain = dag.find_param::<f32>("gain")?;

    // SAFETY: the file's one launch has a thread for each element of `x`, and touches nothing else.
    unsafe { dag.trust_kernels() };
    dag.supply("sum", |task| {
        task.host(move |host| {
            host.write(total)?[0] = host.read(squares)?.iter().sum();
            Ok(())
        });
    })?;
    dag.edit("square")?.twin(move |host| {
        let gain = host.param(gain)?;
        host.write(x)?.iter_mut().for_each(|x| *x = (gain * *x).powi(2));
        Ok(())
    });

    let mut exec = common::runtime()?.load(dag, Mode::Auto)?;
    let values = common::random(1, input.len());
    exec.write(input, &values)?;
    exec.set(gain, 2.0)?;
    exec.submit()?.wait()?;
    common::check("the total", exec.host(total)?, &[4.0 * common::dot(&values, &values)], 1e-2)?;
    println!("The squared norm is {}, as on the CPU.", exec.host(total)?[0]);
    Ok(())
}
