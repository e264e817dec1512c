//! Small tasks that give the same values on both drivers.

use crossbeam_channel::{Sender, unbounded};
use cudag::{Access, Buffer, Dag, Host, Kernel, Launch, Param, Source, TaskBuilder};

use super::{Outcome, PATIENCE};

/// The function `entry` of `kernels.cu`, under a name of its own.
pub fn kernel(dag: &mut Dag, name: &str, entry: &str) -> Kernel {
    dag.kernel(name, Source::cuda(include_str!("kernels.cu")).entry(entry))
}

/// `y = a * x`.
pub fn scale<'a>(dag: &'a mut Dag, name: &str, x: Buffer<u32>, y: Buffer<u32>, a: Param<u32>) -> TaskBuilder<'a> {
    let (kernel, len) = (kernel(dag, name, "scale"), x.len().min(y.len()) as u32);
    // SAFETY: it touches `len` elements of each.
    unsafe { dag.task(name).launch(kernel, Launch::over(len), (x.read(), y.write(), a, len)) }.twin(move |host| {
        let a = host.param(a)?;
        host.write(y)?.iter_mut().zip(host.read(x)?).for_each(|(y, x)| *y = x.wrapping_mul(a));
        Ok(())
    })
}

/// `total += x`.
pub fn add<'a>(dag: &'a mut Dag, name: &str, x: Buffer<u32>, total: Buffer<u32>) -> TaskBuilder<'a> {
    let (kernel, len) = (kernel(dag, name, "add"), x.len().min(total.len()) as u32);
    // SAFETY: it touches `len` elements of each.
    unsafe { dag.task(name).launch(kernel, Launch::over(len), (x.read(), total.update(), len)) }.twin(move |host| {
        host.write(total)?.iter_mut().zip(host.read(x)?).for_each(|(total, x)| *total = total.wrapping_add(*x));
        Ok(())
    })
}

/// Holds up what conflicts with `access`, for long enough that a race shows each time.
pub fn slow<'a>(dag: &'a mut Dag, name: &str, access: Access) -> TaskBuilder<'a> {
    dag.task(name).spin(300.0).accesses([access])
}

/// A host task's body that ends once for each message sent.
pub fn gate() -> (Sender<()>, impl FnMut(&Host<'_>) -> Outcome + use<>) {
    let (open, opened) = unbounded();
    (open, move |_: &Host<'_>| opened.recv_timeout(PATIENCE).map_err(|_| "the gate was never opened".into()))
}
