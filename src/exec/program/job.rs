//! One step of a plan, prepared for the driver under one binding. This is where an operation gets its meaning.

use std::sync::Arc;

use super::rewritten::{Gating, RewrittenLaunch};
use super::{Program, arguments};
use crate::base::{Error, ErrorKind, Grouping, Result};
use crate::dag::model::{CopyOp, LaunchOp, Op, TaskId, Use};
use crate::dag::{Dag, StreamWork};
use crate::driver::{ArgBytes, CopyCall, ForeignGraph, KernelCall, Model, Stream};
use crate::exec::closure::binding::Binding;
use crate::exec::closure::gemm;
use crate::exec::closure::graph::graph_of;
use crate::exec::closure::library::{Library, State, call_on_host};
use crate::exec::closure::scope::{Call, Owner, Scope, guarded};
use crate::exec::device::launch::{Kernel, Twin};
use crate::exec::lock;
use crate::ptx::Trigger;

/// The plan's choices for a launch.
#[derive(Clone, Copy)]
pub(crate) struct LaunchChoices {
    pub priority: u8,
    /// Launch it early, where its function was built for that. Only for a kernel that waits for itself.
    pub early: bool,
    pub trigger: Trigger,
    /// The number of threads that issue its table.
    pub issuers: usize,
    /// Only for a rewritten launch.
    pub gating: Option<Gating>,
    /// What a gated launch tests has its value before the launch can start.
    pub is_settled: bool,
}

impl LaunchChoices {
    /// Those of a task that runs by itself.
    pub const PLAIN: Self =
        Self { priority: 0, early: false, trigger: Trigger::AtExit, issuers: 1, gating: None, is_settled: false };
}

pub(crate) enum Action {
    Nothing,
    Kernel(KernelCall),
    Copy(CopyCall),
    Library(Arc<Library>, Option<Arc<Model>>),
    Foreign(Arc<ForeignGraph>, Option<Arc<Model>>),
    /// The driver would not make one of its arguments. Issuing it says so.
    Failed(Error),
}

pub(crate) struct Job {
    /// Its task, or the first of them.
    pub task: TaskId,
    pub choices: LaunchChoices,
    pub action: Action,
    /// A size is zero. The action has the least size instead, so that a graph can still have its node.
    pub skipped: bool,
    /// Its launch is cooperative or in clusters. A cooperative node that is turned off faults, and a grid of clusters
    /// cannot shrink to one block. So such a job is skipped as an empty kernel, and a graph is built anew for the change.
    pub is_grouped: bool,
    pub state: Option<Arc<State>>,
    rewritten: Option<RewrittenLaunch>,
}

impl Job {
    /// The job that runs a task as it was declared.
    pub fn new(program: &Program, binding: &Binding, task: TaskId, choices: LaunchChoices) -> Self {
        let dag = &**program.dag;
        let model = |twin| model(program, binding, task, choices, twin).map(Arc::new);
        let copy_len = dag[task].op.as_copy().and_then(|copy| copy.len?.value(&binding.params));
        let (mut skipped, mut is_grouped) = (copy_len == Some(0), false);
        let action = match (&dag[task].op, dag.stream_work(task)) {
            (Op::Join | Op::Flow(_), _) | (_, StreamWork::Nothing) => Action::Nothing,
            (Op::Copy(copy), StreamWork::Copy) => Action::Copy(copy_call(dag, binding, copy)),
            (Op::Spin(_) | Op::Fill(..) | Op::Launch(_) | Op::Copy(_), _) => {
                match task_kernel(program, binding, task, choices.trigger != Trigger::AtExit) {
                    None => Action::Nothing,
                    Some(Err(error)) => Action::Failed(error),
                    Some(Ok(Kernel { function, grid, block, shared_bytes, args, twin })) => {
                        skipped |= grid.contains(&0);
                        let grouping = dag[task].op.as_launch().map_or(Grouping::NONE, |launch| launch.grouping);
                        is_grouped = grouping != Grouping::NONE || function.signature().cluster.is_some();
                        Action::Kernel(match skipped && is_grouped {
                            true => program.builtins[&dag[task].context].empty(),
                            false => KernelCall {
                                grid: if skipped { [1; 3] } else { grid },
                                args: ArgBytes::new(args.iter().map(Vec::as_slice)),
                                priority: choices.priority,
                                programmatic: choices.early && function.signature().programmatic,
                                model: model(twin),
                                function,
                                block,
                                shared_bytes,
                                grouping,
                            },
                        })
                    }
                }
            }
            (Op::Gemm(op), _) => {
                let call = gemm::call(dag, binding, op);
                let twin = move || {
                    // SAFETY: the simulation calls this in the task's place in the order, on the task's own ranges.
                    call.inspect(|call| unsafe { gemm::on_host(call) });
                    Ok(())
                };
                let model = self::model(program, binding, task, choices, Some(Box::new(twin)))
                    .map(|model| Model { writes: call.into_iter().flat_map(gemm::result_rows).collect(), ..model });
                Action::Library(Arc::new(gemm::library(&program.blas, call)), model.map(Arc::new))
            }
            (Op::Call(call), _) => match call.body.clone().and_then(|body| body.downcast().ok()) {
                Some(library) => Action::Library(library, model(users_twin(program, binding, task))),
                None => graph_of(&dag[task])
                    .map_or(Action::Nothing, |graph| Action::Foreign(graph, model(users_twin(program, binding, task)))),
            },
        };
        Self { task, choices, action, skipped, is_grouped, state: None, rewritten: None }
    }

    /// The job that runs one or more tasks as one launch of rewritten code.
    pub fn rewritten(program: &Program, binding: &Binding, launch: RewrittenLaunch, choices: LaunchChoices) -> Self {
        let (task, action) = (launch.launch.tasks[0], Action::Kernel(launch.call(program, binding, choices)));
        Self { task, choices, action, skipped: false, is_grouped: false, state: None, rewritten: Some(launch) }
    }

    pub fn tasks(&self) -> &[TaskId] {
        self.rewritten.as_ref().map_or(std::slice::from_ref(&self.task), |rewritten| &rewritten.launch.tasks)
    }

    /// Names its task in an error from issuing it. A fault shows at whichever call comes next, so it is not this task's.
    pub fn blame(&self, dag: &Dag, error: Error) -> Error {
        if error.kind() == ErrorKind::Fault { error } else { error.in_task(&dag[self.task].name) }
    }

    /// Prepares it again for another binding, which changes those of its [tasks](Self::tasks) at these places.
    pub fn rebind(&mut self, program: &Program, binding: &Binding, changed: &[usize]) {
        match (&self.rewritten, &mut self.action) {
            (Some(rewritten), Action::Kernel(call)) => rewritten.update(call, changed, program, binding, self.choices),
            _ => *self = Self { state: self.state.take(), ..Self::new(program, binding, self.task, self.choices) },
        }
    }

    /// # Safety
    ///
    /// `binding` is the job's, and stays allocated until the work has ended. `stream` is of the task's context, and
    /// orders it against every task that conflicts with it.
    #[inline]
    pub unsafe fn issue(&self, dag: &Dag, binding: &Binding, stream: &dyn Stream) -> Result<()> {
        #[cfg(feature = "nvtx")]
        let _range = nvtx::range!("{}", dag[self.task].name.replace('\0', " "));
        // SAFETY: the caller vouches for the order and the memory, and whoever declared the task for what it does.
        unsafe {
            match &self.action {
                Action::Nothing => Ok(()),
                Action::Kernel(call) => stream.launch(call),
                Action::Copy(call) => stream.copy(call),
                Action::Foreign(graph, model) => stream.launch_foreign(graph, model.as_ref()),
                Action::Failed(error) => Err(error.clone()),
                Action::Library(library, model) => stream.lend(model.as_ref(), &mut |stream| {
                    let call = Call { scope: Scope::new(dag, binding, Owner::Task(self.task)), stream };
                    let mut state = self.state.as_ref().map(|state| lock(&state.value));
                    guarded(|| (library.run)(&call, state.as_mut().and_then(|state| state.as_mut())))
                }),
            }
        }
    }
}

/// The kernel that does a task's work, as it is without rewriting. `trigger` is for a built-in one.
pub(super) fn task_kernel(program: &Program, binding: &Binding, task: TaskId, trigger: bool) -> Option<Result<Kernel>> {
    let (dag, context) = (&**program.dag, program.dag[task].context);
    let builtins = || &program.builtins[&context];
    Some(Ok(match &dag[task].op {
        Op::Spin(spin) => {
            let device = program.contexts.get(context).device();
            program.spins.kernel(builtins(), device, (task, *spin), binding.cells, binding.slots, trigger)
        }
        Op::Fill(region, value) => builtins().fill(binding.span(dag, *region), *value, trigger),
        Op::Copy(copy) => builtins().copy(copy_call(dag, binding, copy), trigger),
        Op::Launch(launch) => return Some(users_kernel(program, binding, task, launch)),
        Op::Join | Op::Gemm(_) | Op::Call(_) | Op::Flow(_) => return None,
    }))
}

fn copy_call(dag: &Dag, binding: &Binding, copy: &CopyOp) -> CopyCall {
    let len = copy.len.map_or(copy.from.len(), |len| len.value(&binding.params).unwrap_or(0) as usize);
    let size = dag[copy.from.buffer].ty.size();
    let (rows, from_pitch, to_pitch) = match copy.pitch {
        Some(pitch) if pitch.rows > 1 => (pitch.rows, pitch.from * size, pitch.to * size),
        _ => (1, 0, 0),
    };
    let (from, to) = (binding.span(dag, copy.from).start, binding.span(dag, copy.to).start);
    CopyCall { from, to, bytes: len.max(1) * size, rows, from_pitch, to_pitch }
}

/// What `sim` runs for a task. A real driver needs none.
pub(super) fn model(
    program: &Program,
    binding: &Binding,
    task: TaskId,
    choices: LaunchChoices,
    body: Option<Twin>,
) -> Option<Model> {
    program.runtime.driver.simulation()?;
    let (dag, cost_us, task) = (&**program.dag, program.graph.cost_us[task.index()], &program.dag[task]);
    // A built-in operation leaves alone the memory that its task only lists.
    let mut uses = task.uses();
    if !task.is_foreign() {
        uses.truncate(uses.len() - task.listed_uses.len());
    }
    let spans = |keep: fn(Use) -> bool| {
        uses.iter().filter(|used| keep(**used)).map(|used| binding.span(dag, used.region)).collect()
    };
    Some(Model { cost_us, reads: spans(Use::reads), writes: spans(Use::writes), body, ..Model::idle(choices.issuers) })
}

fn users_twin(program: &Program, binding: &Binding, task: TaskId) -> Option<Twin> {
    let (dag, binding) = program.dag[task].twin.as_ref().map(|_| (program.dag.clone(), binding.clone()))?;
    Some(Box::new(move || {
        // SAFETY: on `sim` all memory is the host's, and this is called in the task's place in the order.
        unsafe { call_on_host(&dag, &binding, task) }.map_err(|error| error.in_task(&dag[task].name))
    }))
}

fn users_kernel(program: &Program, binding: &Binding, task: TaskId, launch: &LaunchOp) -> Result<Kernel> {
    let (dag, context) = (&**program.dag, &**program.contexts.get(program.dag[task].context));
    // Sizes were checked when the parameters were submitted.
    Ok(Kernel {
        function: program.functions.get(&dag[task], launch).clone(),
        grid: launch.grid_under(&binding.params),
        block: launch.block,
        shared_bytes: launch.shared_bytes.value(&binding.params).unwrap_or(0) as u32,
        args: launch.args.iter().map(|arg| arguments::encode(dag, context, binding, arg)).collect::<Result<_>>()?,
        twin: users_twin(program, binding, task),
    })
}
