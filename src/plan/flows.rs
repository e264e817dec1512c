//! Who decides each loop and branch, and how many passes a loop's conditional node holds.

use std::collections::BTreeMap;

use super::early::Waiter;
use super::model::Plan;
use super::script::{self, Piece};
use super::seams::{self, Planned, Seam};
use super::{Mode, Options, paths};
use crate::dag::model::{Count, Place, Region, TaskId};
use crate::dag::{Body, Dag, FlowOp, StreamWork};
use crate::rewrite::launches::Variant;

/// Why the host decides a flow. A task is one inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HostReason {
    NoGraph,
    OldDriver,
    /// Of the flow itself too.
    Uncapturable(TaskId),
    /// The task, or memory that it touches, is in a declared context. Of the flow itself too.
    OtherContext(TaskId),
    HostTask(TaskId),
    Collective(TaskId),
    /// Each loop that swaps holds its body twice, so the graph would double with each level.
    NestedSwaps,
}

/// How the device runs a flow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct OnDevice {
    /// How many passes its conditional node runs between two tests of the condition.
    pub passes: u32,
    /// Where passes go one by one, how many are chained in one body, so that it has [enough nodes](script::LEAST_NODES).
    pub tested_passes: u32,
    /// Its body holds only kernels that are built in or rewritten. They are planned as if such kernels came before and
    /// after the body too, so early launches reach from one pass into the next.
    pub seamless: bool,
    /// The first task of its body that cannot be gated, if there is one.
    pub ungated: Option<TaskId>,
    /// The task that is its [judge](super::script), where it has a flag and several passes.
    pub judge: Option<TaskId>,
    /// Where passes that follow each other directly overlap, what keeps their conflicts in order.
    pub seams: Option<Vec<Seam>>,
    pub script: Vec<Piece>,
}

/// For each flow, how the device runs it or why it does not.
#[derive(Clone, Debug, Default)]
pub(crate) struct Flows(pub BTreeMap<TaskId, Result<OnDevice, HostReason>>);

impl Flows {
    /// Says who decides each. [`Flows::find_seams`] and [`unroll`] fill in the rest.
    pub(super) fn new(dag: &Dag, options: &Options) -> Self {
        const MOST_NESTED_SWAPS: usize = 5;
        let (mut flows, mut nested_swaps) = (Self::default(), BTreeMap::new());
        for (id, flow) in dag.flows().rev() {
            let inner = || Body::both(id).into_iter().flat_map(|body| dag.tasks_in(Some(body)));
            let swaps_inside = inner().filter_map(|task| nested_swaps.get(&task).copied()).max().unwrap_or(0);
            let swaps = swaps_inside + usize::from(!flow.swaps.is_empty());
            let reason = match () {
                () if options.mode != Mode::Graph => Some(HostReason::NoGraph),
                () if !options.conditional_nodes => Some(HostReason::OldDriver),
                () => obstacle(dag, id)
                    .or_else(|| inner().find_map(|task| flows.host_reason(task).or_else(|| obstacle(dag, task))))
                    .or((swaps > MOST_NESTED_SWAPS).then_some(HostReason::NestedSwaps)),
            };
            nested_swaps.insert(id, swaps);
            flows.0.insert(id, reason.map_or(Ok(OnDevice::default()), Err));
        }
        flows
    }

    /// Says which counted loops' passes overlap.
    pub(super) fn find_seams(&mut self, planned: &Planned<'_>) {
        for (id, flow) in planned.dag.flows() {
            if let Some(Ok(on_device)) = self.0.get_mut(&id) {
                on_device.seams = seams::find(planned, id, flow);
            }
        }
    }

    pub fn overlaps(&self, body: Option<Body>) -> bool {
        self.holding(body).is_some_and(|flow| flow.seams.is_some())
    }

    pub fn on_device(&self, task: TaskId) -> Option<&OnDevice> {
        self.0.get(&task)?.as_ref().ok()
    }

    /// How the device runs the flow that a body belongs to.
    fn holding(&self, body: Option<Body>) -> Option<&OnDevice> {
        self.on_device(body?.flow)
    }

    pub fn host_reason(&self, task: TaskId) -> Option<HostReason> {
        self.0.get(&task)?.as_ref().err().copied()
    }

    /// Whether a body is that of a conditional node.
    pub fn is_conditional(&self, body: Option<Body>) -> bool {
        self.holding(body).is_some()
    }

    /// Whether a body is that of a loop with a flag and several passes, whose kernels test its latch or its flag.
    pub fn is_gated(&self, dag: &Dag, body: Option<Body>) -> bool {
        let flag = body.and_then(|body| dag[body.flow].op.as_flow()?.flag);
        flag.is_some() && self.holding(body).is_some_and(|flow| flow.passes > 1)
    }

    pub fn is_seamless(&self, body: Option<Body>) -> bool {
        self.holding(body).is_some_and(|flow| flow.seamless)
    }
}

/// What keeps the task itself out of a conditional node.
fn obstacle(dag: &Dag, id: TaskId) -> Option<HostReason> {
    let task = &dag[id];
    let is_elsewhere =
        task.context.is_some() || task.uses().iter().any(|used| dag[used.region.buffer].context.is_some());
    match () {
        () if task.is_host() => Some(HostReason::HostTask(id)),
        () if task.uncapturable => Some(HostReason::Uncapturable(id)),
        () if task.collective.is_some() => Some(HostReason::Collective(id)),
        () => is_elsewhere.then_some(HostReason::OtherContext(id)),
    }
}

/// Writes the script of each flow that the device decides, in a plan that has its launches.
pub(super) fn unroll(dag: &Dag, plan: &mut Plan) {
    let mut serial = None;
    for (id, flow) in dag.flows() {
        if let Some(known) = plan.flows.on_device(id) {
            let serial = serial.get_or_insert_with(|| serial_kernels(dag, plan));
            let mut on_device = OnDevice { seams: known.seams.clone(), ..lay_out(dag, plan, id, flow, serial) };
            on_device.script = script::write(flow, &on_device, dag.reads_counter(id));
            plan.flows.0.insert(id, Ok(on_device));
        }
    }
}

/// For each node, the most kernels on a path to it that always run and cannot be launched early. No two of them overlap.
fn serial_kernels(dag: &Dag, plan: &Plan) -> Vec<usize> {
    let graph = &plan.graph;
    let is_late = |task| plan.options.programmatic != Some(true) || plan.waiter(dag, task).is_none();
    let counts = |node| !graph.is_hidden(node) && dag.is_steady_kernel(node) && is_late(node);
    paths::longest(&graph.preds, graph.order.iter().map(|node| node.index()), |node| counts(TaskId::new(node)).into())
}

/// All but the seams and the script.
fn lay_out(dag: &Dag, plan: &Plan, id: TaskId, flow: &FlowOp, serial: &[usize]) -> OnDevice {
    let [body, _] = Body::both(id);
    let working = dag.tasks_in(Some(body)).filter(|&task| dag.stream_work(task) != StreamWork::Nothing);
    let is_ours = |task| matches!(plan.waiter(dag, task), Some(Waiter::Builtin | Waiter::Rewritten));
    let is_plain = plan.options.programmatic == Some(true) && !plan.options.timing;
    let seamless = flow.is_loop() && is_plain && working.clone().all(is_ours);
    let ungated = working.clone().find(|&task| plan.waiter(dag, task) != Some(Waiter::Rewritten));
    // Copies of inner conditional nodes would multiply with each level.
    let is_innermost = working.clone().all(|task| dag[task].op.as_flow().is_none());
    let can_unroll = match flow.flag {
        Some(_) => seamless && ungated.is_none(),
        None => !plan.options.timing && is_innermost,
    };
    let launches = working.clone().filter(|&task| plan.launches.leader(task) == task).count();
    let passes = if can_unroll { passes_for(flow, launches) } else { 1 };
    let serial = paths::greatest(working.map(|task| serial[task.index()]));
    let tested_passes = in_whole_swaps(flow, if is_innermost { tested_passes_for(launches, serial) } else { 1 });
    // A judge knows nothing of `times`, so it serves only in whole rounds.
    let has_rounds = passes > 1 && flow.times.and_then(Count::fixed).is_none_or(|times| times >= passes.into());
    let judge = find_judge(dag, plan, body, flow).filter(|_| has_rounds && !dag.reads_counter(id));
    OnDevice { passes, tested_passes, seamless, ungated, judge, ..OnDevice::default() }
}

/// Every thread of a pass is to read the flag, so it must lie on the device, and at one address.
fn find_judge(dag: &Dag, plan: &Plan, body: Body, flow: &FlowOp) -> Option<TaskId> {
    let is_swapped = |flag: &Region| flow.swaps.as_flattened().iter().any(|swapped| swapped.buffer == flag.buffer);
    let flag = flow.flag.filter(|flag| dag[flag.buffer].place == Place::Device && !is_swapped(flag))?;
    let writes_flag =
        |&task: &TaskId| dag[task].uses().iter().any(|used| used.writes() && used.region.overlap(flag).is_some());
    let judge = dag.tasks_in(Some(body)).find(writes_flag)?;
    // Any other task that wrote the flag would follow it.
    let ends_pass = dag.tasks_in(Some(body)).filter(|&task| plan.graph.succs[task].is_empty()).eq([judge]);
    let is_one_block = dag[judge].op.as_launch()?.grid == [Count::Fixed(1); 3];
    (ends_pass && is_one_block && matches!(*plan.launches.of(judge)?.variant, Variant::Alone(_))).then_some(judge)
}

/// A test of the condition costs about as much as five launches that do nothing. More passes spread that cost, and
/// leave more such launches to run once a flag is down.
fn passes_for(flow: &FlowOp, launches: usize) -> u32 {
    const MOST_PASSES: usize = 16;
    const LAUNCHES: usize = 80;
    let wanted = (LAUNCHES / (launches + 1)).clamp(1, MOST_PASSES) as u64;
    in_whole_swaps(flow, flow.times.and_then(Count::fixed).map_or(wanted, |times| wanted.min(times.max(1))) as u32)
}

/// A body has the first pass's launches, which count half unless they are `serial`, since they may overlap. Each pass
/// adds a steering kernel, and each but the first a conditional node.
fn tested_passes_for(launches: usize, serial: usize) -> u32 {
    (script::LEAST_NODES + 1).saturating_sub(serial.max(launches / 2)).div_ceil(2).max(1) as u32
}

/// The next round must find the swapped buffers where this one did.
fn in_whole_swaps(flow: &FlowOp, passes: u32) -> u32 {
    if flow.swaps.is_empty() { passes } else { passes.next_multiple_of(2) }
}
