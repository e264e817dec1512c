//! What only shows from inside: the checker on broken plans, and the segments.

use super::model::{BlockId, Step, StreamRole, Work};
use super::*;
use crate::dag::model::{CallOp, Op, TaskId};
use crate::{ContextSpec, Launch, Loop, Source, TaskBuilder};

fn call(task: TaskBuilder<'_>, host: bool) -> TaskBuilder<'_> {
    task.operation(|_| Ok(Op::Call(Box::new(CallOp { name: None, body: None, host, stateful: !host }))))
}

/// Tasks with explicit and inferred edges, in two contexts, one in `cut_odds` a host task and as many uncapturable.
fn random_dag(seed: u64, tasks: usize, cut_odds: u32) -> Dag {
    let (mut rng, mut dag) = (fastrand::Rng::with_seed(seed), Dag::new());
    let side = dag.context("side", ContextSpec::green(0, 8));
    let state = dag.buffer::<u32>("state", 64);
    let (mut ids, mut temps) = (Vec::new(), Vec::new());
    for at in 0..tasks {
        let recent = &ids[at.saturating_sub(20)..];
        let after: Vec<_> = (0..rng.usize(..3)).filter_map(|_| rng.choice(recent).copied()).collect();
        let kind = rng.u32(..cut_odds);
        if kind == 0 {
            ids.push(call(dag.task(at.to_string()), true).after(after).id());
            continue;
        }
        let (temp, start) = (dag.temp::<u32>(format!("t{at}"), rng.usize(1..9)), rng.usize(..60));
        let part = state.range(start..start + 4);
        let mut accesses = vec![temp.write(), if rng.bool() { part.update() } else { part.read() }];
        accesses.extend(temps.pop_if(|_| rng.bool()));
        temps.push(temp.read());
        let task = dag.task(at.to_string()).spin(f64::from(rng.u8(..9))).after(after).accesses(accesses);
        let task = if rng.u8(..4) == 0 { task.context(side) } else { task };
        ids.push(if kind == 1 { task.uncapturable() } else { task }.id());
    }
    dag
}

fn steps(plan: &mut Plan) -> &mut Vec<Step> {
    let Work::Device { steps, .. } = &mut plan.segments[0].work else { panic!("it begins with a host task") };
    steps
}

fn complaint(plan: &Plan, dag: &Dag) -> String {
    check(plan, dag).expect_err("the checker accepted a broken plan").to_string()
}

/// For each node of a small DAG in topological order, the set of its ancestors.
fn ancestors<P: Iterator<Item = usize>>(len: usize, preds: impl Fn(usize) -> P) -> Vec<u128> {
    (0..len).fold(Vec::new(), |mut sets, node| {
        sets.push(preds(node).fold(0, |set, pred| set | sets[pred] | 1 << pred));
        sets
    })
}

#[test]
fn every_plan_of_a_random_dag_is_correct_and_has_the_same_layout() {
    for seed in 0..100 {
        let dag = random_dag(seed, seed as usize / 2, 10);
        let layout = Plan::new(&dag, Mode::Serial).unwrap().layout;
        for mode in [Mode::Auto, Mode::Serial, Mode::Events, Mode::Graph] {
            for streams in [1.into(), 3.into(), Streams::Unlimited] {
                let plan = Plan::new(&dag, Options::from(mode).streams(streams).in_flight(2).threads(2)).unwrap();
                check(&plan, &dag).unwrap_or_else(|error| panic!("seed {seed}, {mode}, {streams:?}: {error}"));
                assert_eq!(plan.layout, layout);
            }
        }
    }
}

#[test]
fn checker_rejects_a_plan_without_any_one_of_its_waits() {
    let mut rejected = 0;
    for (seed, streams) in (0..20).zip([2.into(), 4.into(), Streams::Unlimited].into_iter().cycle()) {
        let dag = random_dag(seed, 30, u32::MAX);
        let mut plan = Plan::new(&dag, Options::from(Mode::Events).streams(streams)).unwrap();
        for (at, step) in steps(&mut plan).clone().into_iter().enumerate() {
            let Step::Wait { stream, event } = step else { continue };
            // The wait moves to the stream of its record, where it orders nothing, and the rest stays well formed.
            let mut broken = plan.clone();
            let steps = steps(&mut broken);
            let record =
                steps[..at].iter().rposition(|step| matches!(*step, Step::Record { event: e, .. } if e == event));
            let record = record.unwrap();
            let home = steps[record].stream();
            assert_ne!(home, stream);
            steps.remove(at);
            steps.splice(record + 1..record + 1, [Step::Wait { stream: home, event }]);
            if !steps[record + 2..].iter().any(|step| step.stream() == home) {
                continue;
            }
            roles::assign(&dag, &mut broken.segments, &broken.streams, 1);
            broken.early.fill(false);
            assert!(complaint(&broken, &dag).contains("can start before"));
            rejected += 1;
        }
    }
    assert!(rejected > 200, "only {rejected} waits were tried");
}

#[test]
fn checker_rejects_a_plan_without_any_one_of_its_steps() {
    let dag = random_dag(1, 40, u32::MAX);
    let mut plan = Plan::new(&dag, Options::from(Mode::Events).streams(3)).unwrap();
    for at in 0..steps(&mut plan).len() {
        let mut broken = plan.clone();
        steps(&mut broken).remove(at);
        assert!(complaint(&broken, &dag).starts_with("the plan is wrong"));
    }
}

#[test]
fn checker_names_what_is_broken() {
    let mut dag = Dag::new();
    let [a, b] = ["a", "b"].map(|name| dag.temp::<u32>(name, 4));
    let sum = dag.buffer::<u32>("sum", 1);
    let left = dag.task("left").fill(a, 1).accesses([sum.update()]).id();
    let right = dag.task("right").fill(b, 2).id();
    call(dag.task("host"), true).after([left, right]);
    let plan = Plan::new(&dag, Options::from(Mode::Events).in_flight(2)).unwrap();
    check(&plan, &dag).unwrap();
    let after = |damage: fn(&mut Plan)| {
        let mut broken = plan.clone();
        damage(&mut broken);
        complaint(&broken, &dag)
    };
    assert!(after(|plan| plan.segments[1].after.clear()).contains("`host` can start before `left` ends"));
    assert!(after(|plan| plan.segments.push(plan.segments[1].clone())).contains("`host` runs twice"));
    assert!(after(|plan| plan.segments.truncate(1)).contains("`host` never runs"));
    assert!(after(|plan| plan.streams[0] = Some(crate::dag::model::ContextId::new(0))).contains("wrong stream"));
    assert!(after(|plan| plan.layout.block_of[1] = BlockId::new(0)).contains("`a` and `b` share memory"));
    assert!(after(|plan| plan.layout.block_of[2] = BlockId::new(0)).contains("`sum` shares memory"));
    assert!(after(|plan| plan.layout.blocks[0].bytes -= 1).contains("`a` does not fit"));
    assert!(after(|plan| plan.carried.edges.truncate(1)).contains("`host` can overtake `host`"));
    assert!(after(|plan| plan.carried.edges.retain(|edge| edge.0.index() > 0)).contains("`left` can overtake `left`"));
}

#[test]
fn checker_rejects_a_missing_fork_or_join_and_a_wrong_thread() {
    let mut dag = Dag::new();
    let side = dag.context("side", ContextSpec::green(0, 8));
    dag.task("head").spin(30.0);
    dag.task("beside").spin(20.0);
    dag.task("green").spin(10.0).context(side);
    let plan = Plan::new(&dag, Options::from(Mode::Events).threads(2)).unwrap();
    check(&plan, &dag).unwrap();
    let after = |damage: fn(&mut Vec<StreamRole>)| {
        let mut broken = plan.clone();
        let Work::Device { roles, .. } = &mut broken.segments[0].work else { panic!("it has no host task") };
        assert_eq!(Vec::from_iter(roles.iter().map(|role| role.thread)), [0, 1, 0]);
        damage(roles);
        complaint(&broken, &dag)
    };
    assert!(after(|roles| roles[1].forked = false).contains("stream 1 is not forked"));
    assert!(after(|roles| roles[1].joined = false).contains("stream 1 is not joined"));
    assert!(after(|roles| roles[1].thread = 2).contains("no thread 2"));
    assert!(after(|roles| roles[0].thread = 1).contains("stream 0 must be issued by the caller"));
    assert!(after(|roles| roles[2].thread = 1).contains("stream 2 must be issued by the caller"));
    assert!(after(|roles| _ = roles.remove(0)).contains("one role for each stream"));
}

#[test]
fn only_a_kernel_behind_kernels_is_early_and_the_checker_rejects_any_other() {
    let mut dag = Dag::new();
    let [x, y] = ["x", "y"].map(|name| dag.buffer::<u32>(name, 4));
    let plain = dag.kernel("plain", crate::Source::ptx(""));
    dag.task("first").fill(x, 1);
    dag.task("behind a kernel").fill(x, 2);
    dag.task("copy").copy(x, y);
    dag.task("behind a copy").fill(x, 3);
    dag.task("join").accesses([x.update()]);
    dag.task("behind a join").fill(x, 4);
    // SAFETY: it is only planned.
    unsafe { dag.task("does not wait").launch(plain, crate::Launch::over(4), (x.update(),)) };
    let plan = Plan::new(&dag, Mode::Graph).unwrap();
    assert_eq!(plan.early, [false, true, false, false, false, true, false]);
    for task in (0..dag.tasks.len()).filter(|&task| !plan.early[task]) {
        let mut broken = plan.clone();
        broken.early[task] = true;
        assert!(complaint(&broken, &dag).contains(&format!("`{}` is early", dag.tasks[task].name)));
    }
}

#[test]
fn on_streams_every_launch_that_the_checker_allows_to_be_early_is() {
    for seed in 0..10 {
        let dag = random_dag(seed, 30, 10);
        let plan = Plan::new(&dag, Options::from(Mode::Events).streams(3).in_flight(2)).unwrap();
        for task in (0..dag.tasks.len()).filter(|&task| !plan.early[task]) {
            let mut broken = plan.clone();
            broken.early[task] = true;
            assert!(complaint(&broken, &dag).contains("is early"), "seed {seed}");
        }
    }
}

#[test]
fn many_readers_wait_for_the_whole_run_of_many_writers_and_the_checker_needs_each() {
    const MANY: usize = 200;
    let mut dag = Dag::new();
    let state = dag.buffer::<u32>("state", MANY);
    (0..MANY).for_each(|at| _ = dag.task(format!("reader {at}")).accesses([state.read()]));
    (0..MANY).for_each(|at| _ = dag.task(format!("writer {at}")).fill(state.range(at..=at), 1));
    let mut plan = Plan::new(&dag, Options::from(Mode::Events).in_flight(2)).unwrap();
    check(&plan, &dag).unwrap();
    assert_eq!((plan.carried.edges.len(), plan.carried.after_whole_run.len()), (0, MANY));
    let waits_for = plan.inspect(&dag).unwrap().explain("reader 7").unwrap().waits_for;
    assert_eq!(waits_for.iter().filter(|earlier| earlier.link == inspect::Link::PreviousRun).count(), MANY);
    plan.carried.after_whole_run.remove(7);
    assert!(complaint(&plan, &dag).contains("`reader 7` can overtake `writer 0`"));
}

#[test]
fn host_tasks_are_ordered_with_their_own_ancestors_and_descendants_only() {
    for (seed, mode) in (0..60).zip([Mode::Serial, Mode::Events, Mode::Graph].into_iter().cycle()) {
        let dag = random_dag(seed, 40, 8);
        let plan = Plan::new(&dag, mode).unwrap();
        let mut segment_of = [0; 40];
        for (at, segment) in plan.segments.iter().enumerate() {
            let mut put = |task: TaskId| segment_of[task.index()] = at;
            match &segment.work {
                Work::Host(task) => put(*task),
                Work::Device { steps, .. } => steps.iter().for_each(|step| {
                    if let Step::Launch { task, .. } = step {
                        put(*task);
                    }
                }),
            }
        }
        let in_dag = ancestors(40, |task| plan.graph.preds.of(task));
        let in_plan = ancestors(plan.segments.len(), |at| plan.segments[at].after.iter().map(|other| other.index()));
        for (a, b) in (0..40).flat_map(|a| (0..40).map(move |b| (a, b))) {
            if dag.tasks[a].is_host() || dag.tasks[b].is_host() {
                assert_eq!(in_plan[segment_of[b]] >> segment_of[a] & 1, in_dag[b] >> a & 1, "seed {seed}: {a}, {b}");
            }
        }
    }
}

#[test]
fn segments_side_by_side_get_their_own_heads_and_later_ones_reuse_them() {
    let mut dag = Dag::new();
    for branch in 0..3 {
        let before = dag.task(format!("before {branch}")).spin(5.0).id();
        let host = call(dag.task(format!("host {branch}")), true).after([before]).id();
        dag.task(format!("after {branch}")).spin(5.0).after([host]);
    }
    let plan = Plan::new(&dag, Mode::Graph).unwrap();
    let heads = plan.segments.iter().filter_map(|segment| match segment.work {
        Work::Device { head, .. } => Some(head.index()),
        Work::Host(_) => None,
    });
    assert_eq!(heads.collect::<Vec<_>>(), [0, 1, 2, 0, 1, 2]);
    let timeline = plan.inspect(&dag).unwrap().timeline();
    assert_eq!(timeline.lanes.iter().filter(|lane| lane.host).count(), 3);
    assert!(timeline.tasks.chunks(3).all(|branch| branch[2].start_us == 25.0));
}

#[test]
fn counting_cuts_in_place_of_telling_them_apart_is_correct_too() {
    for seed in 0..40 {
        let dag = random_dag(seed, 60, 6);
        let mut plan = Plan::new(&dag, Mode::Graph).unwrap();
        let partition = segments::split_within(&dag, &plan.graph, Mode::Graph, &plan.flows, 0);
        let issued = steps::issue(&dag, &plan.graph, &plan.costs, &partition, &plan.options, 4, &plan.flows);
        (plan.segments, plan.streams, plan.events) = (issued.segments, issued.streams, issued.events);
        early::decide(&dag, &mut plan);
        check(&plan, &dag).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}

#[test]
fn measured_costs_change_the_priorities() {
    let mut dag = Dag::new();
    dag.task("a").spin(100.0);
    dag.task("b").spin(1.0);
    let plan = Plan::new(&dag, Options::from(Mode::Graph).priorities(true)).unwrap();
    let again = Plan::build(&dag, Arc::clone(&plan.graph), plan.options, &[1.0, 100.0], Arc::default()).unwrap();
    assert_eq!((plan.priorities, again.priorities), (vec![5, 0], vec![0, 5]));
}

#[test]
fn library_calls_limit_a_graphs_streams_and_their_parameters_count_against_it() {
    let calls = |reads_param: bool| {
        let mut dag = Dag::new();
        let param = dag.param("p", 1u32);
        for at in 0..100 {
            let task = call(dag.task(at.to_string()), false).cost_us(100.0);
            if reads_param {
                task.reads_param(param);
            }
        }
        Plan::new(&dag, Mode::Auto).unwrap()
    };
    assert_eq!((calls(false).options.mode, calls(false).streams.len()), (Mode::Graph, 32));
    assert_eq!(calls(true).options.mode, Mode::Events);
}

#[test]
fn passes_are_chained_only_where_a_bodys_kernels_are_few_or_may_overlap() {
    let tested_passes = |kernels: usize, in_a_row: bool, may_be_early: bool| {
        let mut dag = Dag::new();
        let (flag, data) = (dag.buffer::<u32>("flag", 1), dag.buffer::<u32>("data", kernels));
        let kernel = dag.kernel("k", Source::cuda(""));
        let before = (0..20).map(|at| dag.task(format!("before{at}")).fill(data, 0).id()).last();
        let body = |dag: &mut Dag| {
            for at in 0..kernels {
                let (task, part) = (dag.task(at.to_string()), if in_a_row { data } else { data.range(at..=at) });
                if may_be_early {
                    task.fill(part, 1);
                } else {
                    // SAFETY: it is never run.
                    unsafe { task.launch(kernel, Launch::new(1, 1), (part.update(),)) };
                }
            }
        };
        dag.task("loop").after(before).repeat(Loop::new(100).while_set(flag), body);
        let plan = |early| Plan::new(&dag, Options::from(Mode::Graph).programmatic(early)).unwrap();
        [true, false].map(|early| plan(early).flows.0.into_values().flatten().next().unwrap().tested_passes)
    };
    assert_eq!(tested_passes(1, true, false), [4, 4]);
    assert_eq!(tested_passes(6, true, false), [2, 2]);
    assert_eq!(tested_passes(7, true, false), [1, 1]);
    assert_eq!(tested_passes(7, false, false), [3, 3]);
    assert_eq!(tested_passes(7, true, true), [3, 1]);
    assert_eq!(tested_passes(14, false, true), [1, 1]);
}
