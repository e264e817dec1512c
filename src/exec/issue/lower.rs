//! From a segment of the plan to its table. This decides nothing about order: it gives the plan's steps their streams,
//! events and jobs, and adds the events of other runs and of the caller, and the timing of tasks.

use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::lower_flow::FlowWords;
use super::progress::Markers;
use super::table::{Command, Entry, Table};
use crate::base::Result;
use crate::dag::StreamWork;
use crate::dag::model::{ContextId, Opaque, TaskId};
use crate::driver::{Event, Stream};
use crate::exec::closure::binding::Binding;
use crate::exec::closure::library::States;
use crate::exec::device::builtin::{Builtins, Stamps};
use crate::exec::program::Program;
use crate::exec::program::job::{Action, Job, LaunchChoices};
use crate::exec::program::rewritten::{Gating, RewrittenLaunch};
use crate::plan::Plan;
use crate::plan::model::{EventId, Step, StreamId, StreamRole};
use crate::ptx::Trigger;

/// One slot's events for the edges from run to run.
#[derive(Default)]
pub(crate) struct CarriedEvents {
    pub records: HashMap<TaskId, Arc<dyn Event>>,
    /// Recorded once its whole run has ended, where some task waits for that.
    pub run_end: Option<Arc<dyn Event>>,
    /// The records of the slot before, by the task that waits.
    pub waits: HashMap<TaskId, Vec<Arc<dyn Event>>>,
}

/// What the tables of one slot share.
pub(crate) struct Lowering<'a> {
    pub program: &'a Arc<Program>,
    pub plan: &'a Plan,
    pub binding: Binding,
    pub streams: Vec<Arc<dyn Stream>>,
    pub carried: CarriedEvents,
    pub markers: Markers,
    pub states: States,
    /// Those that have been needed for kernels that are no task.
    pub builtins: BTreeMap<Option<ContextId>, Builtins>,
    pub events_made: usize,
    /// The plan's events, made when first recorded.
    pub events: HashMap<EventId, Arc<dyn Event>>,
    pub words: FlowWords,
    /// The [owner](Enclosure::owner) for each key under which a flow would itself have kept a library's state.
    pub owners: HashMap<[usize; 2], usize>,
}

/// What a table takes from the conditional node that it is captured into.
#[derive(Clone, Copy)]
pub(super) struct Enclosure {
    /// Stands for the head in the keys of libraries' states. No stream has this number.
    pub owner: usize,
    pub gating: Option<Gating>,
}

/// What has been put on a stream so far.
struct StreamTip {
    thread: usize,
    latest: Option<TaskId>,
    /// The last of it is a kernel that always runs, so a stamp can be launched early there.
    ends_in_kernel: bool,
    /// At most this many nodes would come directly before its next one in a graph.
    nodes_behind: usize,
}

/// How the tasks of a table are timed.
#[derive(Clone, Copy)]
enum Timer {
    Events,
    Stamps,
}

#[derive(Clone)]
struct Record {
    event: Arc<dyn Event>,
    entry: usize,
    thread: usize,
    nodes_behind: usize,
}

struct Builder<'a, 'b> {
    slot: &'a mut Lowering<'b>,
    head: StreamId,
    captured: bool,
    enclosure: Option<Enclosure>,
    timer: Option<Timer>,
    tips: BTreeMap<StreamId, StreamTip>,
    table: Table,
}

impl<'b> Lowering<'b> {
    pub fn event(&mut self, context: Option<ContextId>, timed: bool) -> Result<Arc<dyn Event>> {
        self.events_made += 1;
        self.program.contexts.get(context).clone().event(timed)
    }

    pub fn table(&mut self, head: StreamId, steps: &[Step], roles: &[StreamRole], captured: bool) -> Result<Table> {
        self.builder(head, roles, captured).steps(steps, roles)
    }

    pub(super) fn body_table(
        &mut self,
        head: StreamId,
        steps: &[Step],
        roles: &[StreamRole],
        enclosure: Enclosure,
    ) -> Result<Table> {
        Builder { enclosure: Some(enclosure), ..self.builder(head, roles, true) }.steps(steps, roles)
    }

    /// For a flow that the host decides, what is issued before its first test, and what after its last.
    pub fn around_flow(&mut self, head: StreamId, roles: &[StreamRole], task: TaskId) -> Result<[Table; 2]> {
        let mut opening = self.builder(head, roles, false);
        opening.open(head, task)?;
        let opening = opening.table;
        let mut closing = self.builder(head, roles, false);
        closing.close(head, task)?;
        Ok([opening, closing.table])
    }

    fn builder(&mut self, head: StreamId, roles: &[StreamRole], captured: bool) -> Builder<'_, 'b> {
        let table = Table {
            entries: Vec::new(),
            jobs: Vec::new(),
            flows: BTreeMap::new(),
            lanes: vec![Vec::new(); roles.iter().map(|role| role.thread + 1).max().unwrap_or(1)],
            flags: Vec::new(),
            failed: AtomicU64::new(0),
            binding: self.binding.clone(),
            stream_capture: self.plan.options.stream_capture,
            one_by_one: self.plan.options.debug,
            program: self.program.clone(),
        };
        let tip =
            |role: &StreamRole| StreamTip { thread: role.thread, latest: None, ends_in_kernel: false, nodes_behind: 0 };
        let tips = roles.iter().map(|role| (role.stream, tip(role))).collect();
        let timer = if captured && !self.program.runtime.is_simulated() { Timer::Stamps } else { Timer::Events };
        let timer = self.plan.options.timing.then_some(timer);
        Builder { slot: self, head, captured, enclosure: None, timer, tips, table }
    }
}

impl Builder<'_, '_> {
    fn steps(mut self, steps: &[Step], roles: &[StreamRole]) -> Result<Table> {
        if roles.iter().any(|role| role.forked) {
            let fork = self.record(self.head, None)?;
            roles.iter().filter(|role| role.forked).for_each(|role| self.wait(role.stream, &fork));
        }
        let mut records = HashMap::new();
        for step in steps {
            match *step {
                Step::Launch { stream, task } => self.launch(stream, task)?,
                Step::Record { stream, event } => _ = records.insert(event, self.record(stream, Some(event))?),
                Step::Wait { stream, event } => self.wait(stream, &records[&event]),
            }
        }
        for role in roles.iter().filter(|role| role.joined) {
            let end = self.record(role.stream, None)?;
            self.wait(self.head, &end);
        }
        Ok(self.table)
    }

    fn tip(&mut self, stream: StreamId) -> &mut StreamTip {
        self.tips.get_mut(&stream).expect("every stream of the steps has a role")
    }

    fn push(&mut self, stream: StreamId, command: Command, external: bool, flag: Option<usize>) {
        let thread = self.tip(stream).thread;
        self.table.lanes[thread].push(self.table.entries.len() as u32);
        self.table.entries.push(Entry { stream: self.slot.streams[stream.index()].clone(), command, external, flag });
    }

    fn push_external(&mut self, stream: StreamId, command: Command) {
        self.push(stream, command, true, None);
        self.tip(stream).ends_in_kernel = false;
    }

    /// A join is no node of a graph, so each node after it would get an edge from each node before it. Where those are
    /// many, this puts an empty kernel there.
    fn funnel(&mut self, stream: StreamId) -> Result<()> {
        const MOST_EDGES: usize = 32;
        if !self.captured || self.tip(stream).nodes_behind <= MOST_EDGES {
            return Ok(());
        }
        let (program, context) = (self.slot.program, self.slot.plan.streams[stream.index()]);
        let builtins = match self.slot.builtins.entry(context) {
            Occupied(known) => known.into_mut(),
            Vacant(new) => new.insert(Builtins::of(&program.runtime, &program.contexts, context)?),
        };
        let call = builtins.empty();
        self.push(stream, Command::Helper(Box::new(call)), true, None);
        self.tip(stream).nodes_behind = 1;
        Ok(())
    }

    fn record(&mut self, stream: StreamId, planned: Option<EventId>) -> Result<Record> {
        self.funnel(stream)?;
        // Threads run ahead of each other, so with several no event is used twice in a run.
        let planned = planned.filter(|_| self.table.lanes.len() == 1);
        let known = planned.and_then(|id| self.slot.events.get(&id)).cloned();
        let event = known.map_or_else(|| self.slot.event(self.slot.plan.streams[stream.index()], false), Ok)?;
        self.slot.events.extend(planned.map(|id| (id, event.clone())));
        let entry = self.table.entries.len();
        self.push(stream, Command::Record(event.clone()), false, None);
        let StreamTip { thread, latest, nodes_behind, .. } = *self.tip(stream);
        self.slot.markers.recorded_after(&event, latest);
        Ok(Record { event, entry, thread, nodes_behind })
    }

    fn wait(&mut self, stream: StreamId, record: &Record) {
        let tip = self.tip(stream);
        tip.ends_in_kernel = false;
        tip.nodes_behind += record.nodes_behind;
        let flag = (tip.thread != record.thread).then(|| {
            *self.table.entries[record.entry].flag.get_or_insert_with(|| {
                self.table.flags.push(Default::default());
                self.table.flags.len() - 1
            })
        });
        self.push(stream, Command::Wait(record.event.clone()), false, flag);
    }

    fn launch(&mut self, stream: StreamId, task: TaskId) -> Result<()> {
        self.open(stream, task)?;
        self.job(stream, task)?;
        self.close(stream, task)
    }

    /// What comes before a launch: the waits for other runs and for the caller, and its timer's start.
    fn open(&mut self, stream: StreamId, task: TaskId) -> Result<()> {
        let (decl, tasks) = (&self.slot.program.dag[task], self.slot.plan.launches.tasks(&task));
        let carried = Vec::from_iter(tasks.iter().filter_map(|task| self.slot.carried.waits.remove(task)).flatten());
        for event in decl.outside_waits().filter_map(as_event).chain(carried) {
            self.push_external(stream, Command::Wait(event));
        }
        self.time(stream, task, true)
    }

    /// What comes after a launch: its timer's end, and the records for other runs and for the caller.
    fn close(&mut self, stream: StreamId, task: TaskId) -> Result<()> {
        let (decl, tasks) = (&self.slot.program.dag[task], self.slot.plan.launches.tasks(&task));
        self.time(stream, task, false)?;
        let carried = Vec::from_iter(tasks.iter().filter_map(|task| self.slot.carried.records.get(task)).cloned());
        for event in decl.outside_signals().filter_map(as_event).chain(carried) {
            self.push_external(stream, Command::Record(event));
        }
        Ok(())
    }

    fn job(&mut self, stream: StreamId, task: TaskId) -> Result<()> {
        let (program, plan) = (self.slot.program, self.slot.plan);
        let dag = &program.dag;
        // A timed task follows its own timer, and not what the plan put before it.
        let (early, trigger) = match self.timer {
            None => (plan.early[task.index()], plan.triggers[task.index()]),
            Some(Timer::Stamps) if plan.options.programmatic == Some(true) => {
                (plan.waiter(dag, task).is_some(), Trigger::AfterWait)
            }
            Some(Timer::Stamps | Timer::Events) => (false, Trigger::AtExit),
        };
        let (priority, is_settled) = (plan.priorities[task.index()], plan.settled[task.index()]);
        let gating = self.enclosure.and_then(|enclosure| enclosure.gating);
        let choices = LaunchChoices { priority, early, trigger, issuers: self.table.lanes.len(), gating, is_settled };
        let mut job = match plan.launches.of(task).cloned() {
            Some(launch) => {
                let rewritten = RewrittenLaunch { launch, catalog: plan.catalog.clone() };
                Job::rewritten(program, &self.slot.binding, rewritten, choices)
            }
            None => Job::new(program, &self.slot.binding, task, choices),
        };
        // Graphs of other segments may have been captured on this stream, and overlap unless they share a head.
        let key = [self.enclosure.map_or(self.head.index(), |enclosure| enclosure.owner), stream.index()];
        if let Some(on_device) = plan.flows.on_device(task) {
            self.table.flows.insert(self.table.entries.len(), self.slot.device_flow(task, on_device, key)?);
        }
        if let Action::Library(library, _) = &job.action {
            let state = self.slot.states.get(library, key, &self.slot.streams[stream.index()]);
            job.state = state.map_err(|error| error.at("making its stream's state").in_task(&dag[task].name))?;
        }
        let tip = self.tip(stream);
        tip.latest = Some(task);
        if dag.stream_work(task) != StreamWork::Nothing {
            tip.ends_in_kernel = plan.is_steady_kernel(dag, task);
            tip.nodes_behind = 1;
        }
        self.push(stream, Command::Job(self.table.jobs.len()), false, None);
        self.table.jobs.push(job);
        Ok(())
    }

    /// With timing on, notes the task's start, or else its end.
    fn time(&mut self, stream: StreamId, task: TaskId, start: bool) -> Result<()> {
        let (program, plan) = (self.slot.program, self.slot.plan);
        let context = program.dag[task].context;
        match self.timer {
            None => {}
            Some(Timer::Events) => {
                // A task in a loop that swaps is in two tables, which share its events.
                let known = self.slot.markers.timed.get(&task).and_then(|pair| pair.get(usize::from(!start))).cloned();
                let event = known.clone().map_or_else(|| self.slot.event(context, true), Ok)?;
                self.slot.markers.timed.entry(task).or_default().extend(known.is_none().then(|| event.clone()));
                self.push_external(stream, Command::Record(event));
            }
            Some(Timer::Stamps) => {
                let early = plan.options.programmatic == Some(true) && self.tip(stream).ends_in_kernel;
                let stamps = match self.slot.markers.stamps.entry(context) {
                    Occupied(known) => known.into_mut(),
                    Vacant(new) => {
                        let builtins = Builtins::of(&program.runtime, &program.contexts, context)?;
                        new.insert(Stamps::new(program.contexts.get(context), builtins, program.graph.tasks)?)
                    }
                };
                let call = stamps.call(task, start, plan.priorities[task.index()], early);
                self.push(stream, Command::Helper(Box::new(call)), true, None);
                self.tip(stream).ends_in_kernel = true;
            }
        }
        Ok(())
    }
}

fn as_event(event: &Opaque) -> Option<Arc<dyn Event>> {
    event.downcast_ref().cloned()
}
