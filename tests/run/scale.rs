//! Large DAGs in shapes where a careless pass takes quadratic time, which would make these tests run for minutes.

use cudag::report::{Settings, compare};
use cudag::{Dag, Mode, Options, Plan, Runtime};

use crate::support::{Outcome, run};

/// Two or three times this is past the size up to which a load also checks the plan.
const MANY: usize = 12_000;

#[test]
fn many_spins_load_behind_one_wide_join() -> Outcome {
    let mut dag = Dag::new();
    let x = dag.buffer::<u8>("x", MANY);
    (0..MANY).for_each(|at| _ = dag.task(format!("fill {at}")).fill(x.range(at..=at), 1));
    let join = dag.task("join").accesses([x.read()]).id();
    (0..MANY).for_each(|at| _ = dag.task(format!("spin {at}")).spin(1.0).after([join]));
    let mut exec = Runtime::sim(0).load(dag, Mode::Serial)?;
    run(&mut exec, 1)?;
    assert_eq!(exec.read(x)?, [1; MANY]);
    Ok(())
}

#[test]
fn spins_along_a_long_chain_of_joins_all_read_the_spin_at_its_start() -> Outcome {
    let checksum = |chained: bool| -> Outcome<_> {
        let mut dag = Dag::new();
        let mut last = dag.task("first").spin(1.0).id();
        for at in 0..MANY {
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

#[test]
fn many_readers_of_many_writers_add_nothing_between_runs() -> Outcome {
    let mut dag = Dag::new();
    let state = dag.buffer::<u8>("state", MANY);
    (0..MANY).for_each(|at| _ = dag.task(format!("part {at}")).accesses([state.range(at..=at).update()]));
    (0..MANY).for_each(|at| _ = dag.task(format!("reader {at}")).accesses([state.read()]));
    dag.task("whole").accesses([state.update()]);
    let plan = Plan::new(&dag, Options::from(Mode::Serial).in_flight(2))?;
    let waits_for = plan.inspect(&dag)?.explain("part 7")?.waits_for;
    assert!(waits_for.iter().any(|earlier| earlier.task == "whole"));
    Ok(())
}

#[test]
fn a_host_task_reaches_each_of_many_buffers_and_they_can_be_compared() -> Outcome {
    let mut dag = Dag::new();
    let outputs: Vec<_> = (0..MANY).map(|at| dag.output::<u8>(format!("output {at}"), 1)).collect();
    let (last, writes) = (outputs[MANY - 1], Vec::from_iter(outputs.iter().map(|output| output.write())));
    dag.task("fill").accesses(writes).repeatable().host(move |host| {
        Ok(outputs.iter().try_for_each(|&output| host.write(output).map(|elements| elements.fill(7)))?)
    });
    let mut exec = Runtime::sim(0).load(dag, Mode::Serial)?;
    run(&mut exec, 1)?;
    assert_eq!(exec.host(last)?, [7]);
    assert_eq!(compare(&mut exec, Settings::default())?.results_agree, Some(true));
    Ok(())
}

#[test]
fn many_host_tasks_keep_their_order_between_runs_in_flight() -> Outcome {
    let mut dag = Dag::new();
    let counts = dag.buffer_with::<u8>("counts", 2 * MANY, cudag::BufferSpec::host());
    for at in 0..counts.len() {
        let count = counts.range(at..=at);
        dag.task(format!("count {at}")).accesses([count.update()]).host(move |host| {
            host.write(count)?[0] += 1;
            Ok(())
        });
    }
    let mut exec = Runtime::sim(0).load(dag, Options::from(Mode::Serial).in_flight(2))?;
    run(&mut exec, 2)?;
    assert_eq!(exec.host(counts)?, [2; 2 * MANY]);
    Ok(())
}
