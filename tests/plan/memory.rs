//! Which buffers share bytes.

use cudag::{BufferSpec, ContextSpec, Dag, Mode, Options};

use crate::{events, summed_up};

fn bytes(dag: &Dag, options: impl Into<Options>) -> (u64, u64) {
    summed_up(dag, options, |plan| (plan.memory_bytes, plan.unshared_memory_bytes))
}

/// Copies from an input to an output through `temp` buffers of 1,000 bytes.
fn relay(dag: &mut Dag, name: &str, temps: usize) {
    let mut from = dag.input::<u8>(format!("{name} in"), 1000);
    for at in 0..=temps {
        let name = format!("{name} {at}");
        let to = if at < temps { dag.temp(&name, 1000) } else { dag.output(&name, 1000) };
        dag.task(name).copy(std::mem::replace(&mut from, to), to);
    }
}

#[test]
fn a_chain_of_copies_needs_two_buffers() {
    let mut dag = Dag::new();
    relay(&mut dag, "a", 100);
    assert_eq!(bytes(&dag, Mode::Graph), (2000, 100_000));
    assert_eq!(bytes(&dag, events(4).debug(true)), (100_000, 100_000));
}

#[test]
fn unordered_branches_never_share_even_on_one_stream() {
    let mut dag = Dag::new();
    relay(&mut dag, "a", 1);
    relay(&mut dag, "b", 1);
    assert_eq!(bytes(&dag, Mode::Serial), (2000, 2000));
    relay(&mut dag, "c", 10);
    assert_eq!(bytes(&dag, Mode::Serial), (4000, 12_000));
}

#[test]
fn a_block_is_not_handed_on_while_any_reader_may_be_running() {
    for waits_for_both in [false, true] {
        let mut dag = Dag::new();
        let [old, new] = ["old", "new"].map(|name| dag.temp::<u8>(name, 100));
        dag.task("write").fill(old, 1);
        let readers = ["first", "second"].map(|name| dag.task(name).spin(1.0).accesses([old.read()]).id());
        dag.task("next").fill(new, 2).after(readers.into_iter().skip(usize::from(!waits_for_both)));
        assert_eq!(bytes(&dag, Mode::Events).0, if waits_for_both { 100 } else { 200 });
    }
}

#[test]
fn a_block_is_as_large_as_its_largest_tenant_and_stays_in_its_context() {
    let (mut dag, mut last) = (Dag::new(), None);
    let side = dag.context("side", ContextSpec::green(0, 8));
    let (device, host) = (BufferSpec::device().temp(), BufferSpec::host().temp());
    for (len, spec) in [(10, device.clone()), (300, device.clone()), (20, device.context(side)), (4000, host)] {
        let buffer = dag.buffer_with::<u8>(len.to_string(), len, spec);
        last = Some(dag.task(len.to_string()).fill(buffer, 0).after(last).id());
    }
    assert_eq!(bytes(&dag, Mode::Events), (320, 330));
}

#[test]
fn runs_in_flight_copy_neither_weights_nor_carried_state() {
    let mut dag = Dag::new();
    let (weights, state) = (dag.buffer::<u8>("weights", 1000), dag.buffer::<u8>("state", 100));
    let scratch = dag.buffer::<u8>("scratch", 10);
    dag.task("step").spin(1.0).accesses([weights.read(), state.update(), scratch.write()]);
    assert_eq!(bytes(&dag, events(2).in_flight(3)), (1130, 1130));
}
