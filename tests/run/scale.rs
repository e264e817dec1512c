//! Shapes in which a careless pass does quadratic work. Work is counted as the bytes that the process allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use cudag::report::{Settings, compare};
use cudag::{BufferSpec, Dag, Mode, Options, Plan, Runtime, Source};

use crate::support::{Outcome, in_child, modes, run};

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: every call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: as the caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: as the caller promises.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(address, layout) }
    }
}

/// Makes a test of each function of a size. It gets a process of its own, where no other test allocates.
macro_rules! grow_linearly {
    ($($name:ident),+ $(,)?) => {
        mod linear {$(
            #[test]
            fn $name() -> super::Outcome {
                super::in_child(module_path!(), stringify!($name)).unwrap_or_else(|| super::expect_linear(super::$name))
            }
        )+}
    };
}

/// Quadratic work would cost 64 times as much at 8 times the size. The bound is that of 15 times at 10.
fn expect_linear(job: fn(usize) -> Outcome) -> Outcome {
    let work = |size| {
        let before = ALLOCATED.load(Ordering::Relaxed);
        job(size).map(|()| ALLOCATED.load(Ordering::Relaxed) - before)
    };
    let (small, large) = (work(500)?, work(4000)?);
    assert!(large <= 12 * small, "it allocated {small} bytes, and {large} at eight times the size");
    Ok(())
}

fn many_spins_load_behind_one_wide_join(many: usize) -> Outcome {
    let mut dag = Dag::new();
    let x = dag.buffer::<u8>("x", many);
    (0..many).for_each(|at| _ = dag.task(format!("fill {at}")).fill(x.range(at..=at), 1));
    let join = dag.task("join").accesses([x.read()]).id();
    (0..many).for_each(|at| _ = dag.task(format!("spin {at}")).spin(1.0).after([join]));
    let mut exec = Runtime::sim(0).load(dag, Mode::Serial)?;
    run(&mut exec, 1)?;
    assert_eq!(exec.read(x)?, vec![1; many]);
    Ok(())
}

fn spins_along_a_long_chain_of_joins_all_read_the_spin_at_its_start(many: usize) -> Outcome {
    let checksum = |chained: bool| -> Outcome<_> {
        let mut dag = Dag::new();
        let mut last = dag.task("first").spin(1.0).id();
        for at in 0..many {
            let join = dag.task(format!("join {at}")).after([last]).id();
            dag.task(format!("spin {at}")).spin(1.0).after([join]);
            last = if chained { join } else { last };
        }
        let mut exec = Runtime::sim(0).load(dag, Mode::Serial)?;
        run(&mut exec, 1)?;
        Ok(exec.checksum()?.ok_or("the checksum is unknown")?)
    };
    assert_eq!(checksum(true)?, checksum(false)?);
    Ok(())
}

fn many_readers_of_many_writers_add_nothing_between_runs(many: usize) -> Outcome {
    let mut dag = Dag::new();
    let state = dag.buffer::<u8>("state", many);
    (0..many).for_each(|at| _ = dag.task(format!("part {at}")).accesses([state.range(at..=at).update()]));
    (0..many).for_each(|at| _ = dag.task(format!("reader {at}")).accesses([state.read()]));
    dag.task("whole").accesses([state.update()]);
    let plan = Plan::new(&dag, Options::from(Mode::Serial).in_flight(2))?;
    let waits_for = plan.inspect(&dag)?.explain("part 7")?.waits_for;
    assert!(waits_for.iter().any(|earlier| earlier.task == "whole"));
    Ok(())
}

fn a_host_task_reaches_each_of_many_buffers_and_they_can_be_compared(many: usize) -> Outcome {
    let mut dag = Dag::new();
    let outputs: Vec<_> = (0..many).map(|at| dag.output::<u8>(format!("output {at}"), 1)).collect();
    let (last, writes) = (outputs[many - 1], Vec::from_iter(outputs.iter().map(|output| output.write())));
    dag.task("fill").accesses(writes).repeatable().host(move |host| {
        Ok(outputs.iter().try_for_each(|&output| host.write(output).map(|elements| elements.fill(7)))?)
    });
    let mut exec = Runtime::sim(0).load(dag, Mode::Serial)?;
    run(&mut exec, 1)?;
    assert_eq!(exec.host(last)?, [7]);
    assert_eq!(compare(&mut exec, Settings::default())?.results_agree, Some(true));
    Ok(())
}

fn many_host_tasks_keep_their_order_between_runs_in_flight(many: usize) -> Outcome {
    let mut dag = Dag::new();
    let counts = dag.buffer_with::<u8>("counts", many, BufferSpec::host());
    for at in 0..counts.len() {
        let count = counts.range(at..=at);
        dag.task(format!("count {at}")).accesses([count.update()]).host(move |host| {
            host.write(count)?[0] += 1;
            Ok(())
        });
    }
    let mut exec = Runtime::sim(0).load(dag, Options::from(Mode::Serial).in_flight(2))?;
    run(&mut exec, 2)?;
    assert_eq!(exec.host(counts)?, vec![2; many]);
    Ok(())
}

fn many_readers_then_many_writers_of_carried_state(many: usize) -> Outcome {
    for mode in modes() {
        let mut dag = Dag::new();
        let state = dag.buffer::<u8>("state", many);
        (0..many).for_each(|at| _ = dag.task(format!("reader {at}")).spin(1.0).accesses([state.read()]));
        (0..many).for_each(|at| _ = dag.task(format!("writer {at}")).fill(state.range(at..=at), 1));
        let mut exec = Runtime::sim(0).load(dag, Options::from(mode).streams(4).in_flight(2))?;
        run(&mut exec, 2)?;
        assert_eq!(exec.read(state)?, vec![1; many]);
    }
    Ok(())
}

fn many_spins_read_many_spins_through_a_join_or_a_buffer(many: usize) -> Outcome {
    let checksum = |by_buffer: bool| -> Outcome<_> {
        let mut dag = Dag::new();
        let x = dag.buffer::<u8>("x", many);
        let first = |at| dag.task(format!("first {at}")).spin(1.0).accesses([x.range(at..=at).write()]).id();
        let firsts: Vec<_> = (0..many).map(first).collect();
        let join = dag.task("join").after(firsts).id();
        for at in 0..many {
            let second = dag.task(format!("second {at}")).spin(1.0);
            _ = if by_buffer { second.accesses([x.read()]) } else { second.after([join]) };
        }
        let mut exec = Runtime::sim(0).load(dag, Mode::Serial)?;
        run(&mut exec, 2)?;
        Ok(exec.checksum()?.ok_or("the checksum is unknown")?)
    };
    assert_eq!(checksum(true)?, checksum(false)?);
    Ok(())
}

fn a_graph_has_no_edge_for_each_pair_around_a_join(many: usize) -> Outcome {
    let (mut dag, many) = (Dag::new(), many / 4);
    let firsts: Vec<_> = (0..many).map(|at| dag.task(format!("first {at}")).spin(1.0).id()).collect();
    let join = dag.task("join").after(firsts).id();
    (0..many).for_each(|at| _ = dag.task(format!("second {at}")).spin(1.0).after([join]));
    let mut exec = Runtime::sim(0).load(dag, Mode::Graph)?;
    assert_eq!(exec.plan().inspect(exec.dag())?.summary().streams, many);
    Ok(run(&mut exec, 1)?)
}

fn uncapturable_spins_around_a_join_are_each_a_segment(many: usize) -> Outcome {
    let (mut dag, many) = (Dag::new(), 3 * many);
    let firsts: Vec<_> = (0..many).map(|at| dag.task(format!("first {at}")).spin(1.0).uncapturable().id()).collect();
    let join = dag.task("join").after(firsts).id();
    (0..many).for_each(|at| _ = dag.task(format!("second {at}")).spin(1.0).uncapturable().after([join]));
    assert_eq!(Plan::new(&dag, Mode::Graph)?.inspect(&dag)?.summary().segments, 2 * many + 1);
    Ok(())
}

fn many_kernels_are_found_in_one_module_by_their_cpp_names(many: usize) -> Outcome {
    let entries = String::from_iter((0..many).map(|at| format!(".visible .entry _Z5k{at:04}v() {{ ret; }}\n")));
    let (mut dag, source) = (Dag::new(), Source::ptx(&format!(".version 7.0\n.target sm_70\n{entries}")));
    (0..many).for_each(|at| _ = dag.kernel(format!("k{at:04}"), source.clone()));
    assert_eq!(dag.check_compiled((9, 0))?.len(), 0);
    Ok(())
}

grow_linearly!(
    many_kernels_are_found_in_one_module_by_their_cpp_names,
    uncapturable_spins_around_a_join_are_each_a_segment,
    a_graph_has_no_edge_for_each_pair_around_a_join,
    many_spins_load_behind_one_wide_join,
    spins_along_a_long_chain_of_joins_all_read_the_spin_at_its_start,
    many_readers_of_many_writers_add_nothing_between_runs,
    a_host_task_reaches_each_of_many_buffers_and_they_can_be_compared,
    many_host_tasks_keep_their_order_between_runs_in_flight,
    many_readers_then_many_writers_of_carried_state,
    many_spins_read_many_spins_through_a_join_or_a_buffer,
);
