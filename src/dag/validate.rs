//! Everything that can be wrong with a DAG's declarations, short of a cycle.

use std::collections::{HashMap, HashSet};

use super::model::*;
use super::{Dag, Init, Nesting, limits, validate_flow};
use crate::base::{Grouping, Scalar, TensorMap, cluster_misfit, escape, shape, volume};

/// What a [`Problem`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Dag,
    Task(TaskId),
    Buffer(BufferId),
    Param(ParamId),
    Kernel(KernelId),
    Context(ContextId),
}

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub subject: Subject,
    /// The subject's key in a graph file where the mistake most likely stands.
    pub field: Option<&'static str>,
    pub message: String,
    /// Further lines.
    pub notes: Vec<String>,
}

impl Problem {
    pub fn new(subject: Subject, field: Option<&'static str>, message: String) -> Self {
        Self { subject, field, message, notes: Vec::new() }
    }

    /// The headline and then the notes, each escaped.
    pub fn describe(&self, dag: &Dag) -> String {
        self.notes.iter().fold(escape(&self.headline(dag)), |text, note| text + "\n  " + &escape(note))
    }

    /// The message, after the subject's name.
    pub fn headline(&self, dag: &Dag) -> String {
        let (what, name) = match self.subject {
            Subject::Dag => return format!("the DAG: {}", self.message),
            Subject::Task(id) => ("task", &dag[id].name),
            Subject::Buffer(id) => ("buffer", &dag[id].name),
            Subject::Param(id) => ("parameter", &dag[id].name),
            Subject::Kernel(id) => ("kernel", &dag[id].name),
            Subject::Context(id) => ("context", &dag[id].name),
        };
        format!("{what} `{name}`: {}", self.message)
    }
}

/// Device memory that the kernels of some contexts can reach, and no others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Space {
    /// Of a device's primary context and its green contexts.
    Primary(u32),
    /// Of a declared separate context, or of the runtime's own where that is not a primary one.
    Separate(Option<ContextId>),
}

impl Space {
    /// The runtime's own, unless it says otherwise.
    pub const DEFAULT: Self = Self::Primary(0);
}

impl Dag {
    pub(crate) fn space(&self, context: Option<ContextId>, home: Space) -> Space {
        match context.map(|id| self[id].spec) {
            None => home,
            Some(spec) if spec.kind == ContextKind::Separate => Space::Separate(context),
            Some(spec) => Space::Primary(spec.device),
        }
    }

    /// What is wrong with the operation's sizes under these parameter values, if anything.
    pub(crate) fn size_problem(&self, op: &Op, params: &[Scalar]) -> Option<String> {
        let check = |what: &str, count: Count, most: u64| match (count, count.value(params)) {
            (Count::Fixed(size), _) => (size > most).then(|| format!("{what} is {size}, and must be from 0 to {most}")),
            (Count::Param { .. }, Some(size)) if size <= most => None,
            (Count::Param { param, .. }, _) => Some(format!(
                "{what} follows `{}` = {}, and must be a whole number from 0 to {most}",
                self[param].name,
                params[param.index()]
            )),
        };
        match op {
            Op::Launch(launch) => (launch.grid.iter().zip(limits::GRID).zip(["`grid`", "`grid` y", "`grid` z"]))
                .find_map(|((&count, most), what)| check(what, count, most))
                .or_else(|| check("`shared_bytes`", launch.shared_bytes, i32::MAX as u64))
                .or_else(|| cluster_misfit(launch.grid_under(params), launch.grouping.cluster?)),
            Op::Copy(copy) => check("`len`", copy.len?, copy.longest() as u64),
            Op::Gemm(gemm) => (gemm.sizes.iter().zip(["`m`", "`n`", "`k`", "`batch`"]))
                .find_map(|(&count, what)| check(what, count, limits::GEMM_SIZE as u64))
                .or_else(|| gemm.misfit(self, params)),
            Op::Flow(flow) => check("`times`", flow.times?, u32::MAX.into()),
            Op::Join | Op::Spin(_) | Op::Fill(..) | Op::Call(_) => None,
        }
    }
}

pub(super) fn problems(dag: &Dag, nesting: &Nesting, home: Space) -> Vec<Problem> {
    let params = dag.params.iter().map(|param| param.value).collect();
    let mut check = Check { dag, home, params, subject: Subject::Dag, problems: dag.problems.clone() };
    check.names(dag.contexts.iter().map(|decl| &decl.name), |at| Subject::Context(ContextId::new(at)));
    check.names(dag.params.iter().map(|decl| &decl.name), |at| Subject::Param(ParamId::new(at)));
    check.names(dag.buffers.iter().map(|decl| &decl.name), |at| Subject::Buffer(BufferId::new(at)));
    check.names(dag.kernels.iter().map(|decl| &decl.name), |at| Subject::Kernel(KernelId::new(at)));
    check.names(dag.tasks.iter().map(|decl| &decl.name), |at| Subject::Task(TaskId::new(at)));
    (0..dag.contexts.len()).for_each(|at| check.context(ContextId::new(at)));
    (0..dag.buffers.len()).for_each(|at| check.buffer(BufferId::new(at)));
    let mut has_nul = HashMap::new();
    (0..dag.kernels.len()).for_each(|at| check.kernel(KernelId::new(at), &mut has_nul));
    check.problems.extend(super::symbols::problems(dag));
    dag.task_ids().for_each(|id| check.task(id));
    check.problems.extend(validate_flow::problems(dag, nesting));
    for (id, region) in dag.undefined_reads() {
        check.subject = Subject::Task(id);
        let what = dag.describe(region);
        let swapped = dag[id].swaps().as_flattened();
        let verb = if swapped.iter().any(|side| side.buffer == region.buffer) { "swaps in" } else { "reads" };
        check.fail(dag[id].op.label(), format!("it {verb} `{what}`, which is `temp`, before any task has written it"));
    }
    check.problems
}

struct Check<'a> {
    dag: &'a Dag,
    home: Space,
    params: Vec<Scalar>,
    subject: Subject,
    problems: Vec<Problem>,
}

impl Check<'_> {
    fn fail(&mut self, field: &'static str, message: impl Into<String>) {
        self.problems.push(Problem::new(self.subject, Some(field), message.into()));
    }

    fn names<'n>(&mut self, names: impl ExactSizeIterator<Item = &'n String>, subject: fn(usize) -> Subject) {
        let mut seen = HashSet::with_capacity(names.len());
        for (at, name) in names.enumerate() {
            self.subject = subject(at);
            if name.is_empty() {
                self.fail("name", "its name is empty");
            } else if !seen.insert(name) {
                self.fail("name", "this name is declared twice");
            }
        }
    }

    fn context(&mut self, id: ContextId) {
        self.subject = Subject::Context(id);
        if self.dag[id].spec.kind == (ContextKind::Green { sms: 0 }) {
            self.fail("sms", "a green context needs `sms` of at least 1");
        }
    }

    fn buffer(&mut self, id: BufferId) {
        self.subject = Subject::Buffer(id);
        let buffer = &self.dag[id];
        let (ty, len) = (buffer.ty, buffer.len);
        if buffer.bytes() > limits::BUFFER_BYTES {
            self.fail("len", format!("{len} elements of {ty} are past the limit of 1 TiB for one buffer"));
        }
        if buffer.temp && buffer.role.is_some() {
            self.fail("temp", "a `temp` buffer cannot be an input or an output");
        }
        if buffer.temp && buffer.init != Init::Zero {
            self.fail("init", "a `temp` buffer starts each run undefined, so it cannot have `init`");
        }
        let sizes = buffer.sizes();
        if sizes.len() > shape::MOST_SIZES {
            return self
                .fail("shape", format!("`shape` has {} sizes, and the limit is {}", sizes.len(), shape::MOST_SIZES));
        } else if shape::len(sizes) != len {
            return self
                .fail("shape", format!("`shape` {sizes:?} has {} elements, and `len` is {len}", shape::len(sizes)));
        }
        let has = match &buffer.init {
            Init::Array(array) if array.ty != ty || array.len() != len && array.len() != 1 => {
                return self
                    .fail("init", format!("`init` has {} of {}, and the buffer {len} of {ty}", array.len(), array.ty));
            }
            Init::Array(array) if array.len() != 1 && !shape::fits(&array.shape, sizes) => {
                format!("`init` is {ty} {:?}", array.shape)
            }
            Init::Tensor(tensor) if tensor.ty != ty || !shape::fits(&tensor.shape, sizes) => {
                format!("the tensor `{}` is {} {:?}", tensor.name, tensor.ty, tensor.shape)
            }
            _ => return,
        };
        self.fail("init", format!("{has}, and the buffer {ty} {sizes:?}"));
    }

    /// Many kernels may share one long text, so `has_nul` keeps the answer for each by its address.
    fn kernel(&mut self, id: KernelId, has_nul: &mut HashMap<*const u8, bool>) {
        self.subject = Subject::Kernel(id);
        let KernelDecl { name, source } = &self.dag[id];
        if !source.options.is_empty() && !matches!(source.code, Code::Cuda(_)) {
            self.fail("options", "only CUDA C takes compiler options");
        }
        let code = if let Code::Cuda(text) | Code::Ptx(text) = &source.code { &**text } else { "" };
        let mut texts = source.options.iter().chain(&source.entry).map(String::as_str).chain([name.as_str()]);
        if *has_nul.entry(code.as_ptr()).or_insert_with(|| code.contains('\0')) || texts.any(|text| text.contains('\0'))
        {
            self.fail("source", "its name, code or options hold a NUL character");
        }
    }

    fn task(&mut self, id: TaskId) {
        self.subject = Subject::Task(id);
        let (dag, task) = (self.dag, &self.dag[id]);
        if let Some(us) = task.cost_us {
            self.time("cost_us", "`cost_us`", us);
        }
        if let Some(priority) = task.priority.filter(|&priority| priority > limits::PRIORITY) {
            self.fail("priority", format!("`priority` is {priority}, and must be from 0 to {}", limits::PRIORITY));
        }
        if task.is_host() && !task.outside.is_empty() {
            self.fail("call", "a host task cannot wait on or signal an outside event; put that on a join beside it");
        }
        if task.twin.is_some() && (task.is_host() || !task.is_foreign()) {
            self.fail("name", "only a kernel or a library closure takes a host twin");
        }
        let before = self.problems.len();
        self.variables(task);
        self.regions(task);
        if self.problems.len() > before {
            return;
        }
        match &task.op {
            Op::Join | Op::Call(_) | Op::Flow(_) => {}
            Op::Spin(spin) => {
                self.time("spin", "`us`", spin.us);
                if u64::from(spin.blocks) > limits::GRID[0] {
                    self.fail(
                        "spin",
                        format!("`blocks` is {}, and must be from 0 to {}", spin.blocks, limits::GRID[0]),
                    );
                }
            }
            Op::Launch(launch) => self.launch(launch),
            Op::Copy(copy) => self.copy(copy),
            Op::Fill(region, value) if dag[region.buffer].ty != value.ty => {
                self.fail("fill", format!("the value is {}, and the buffer {}", value.ty, dag[region.buffer].ty));
            }
            Op::Fill(..) => {}
            Op::Gemm(gemm) => gemm.problems(dag).into_iter().for_each(|problem| self.fail("gemm", problem)),
        }
        if let Some(problem) = dag.size_problem(&task.op, &self.params) {
            self.fail(task.op.label(), problem);
        }
    }

    fn time(&mut self, field: &'static str, what: &str, us: f64) {
        if !(0.0..=limits::COST_US).contains(&us) {
            self.fail(field, format!("{what} is {us}, and must be from 0 to {} (an hour)", limits::COST_US));
        }
    }

    fn regions(&mut self, task: &TaskDecl) {
        let (dag, field) = (self.dag, task.op.label());
        let mut uses = task.uses();
        let mut crosses = false;
        if let Some(copy) = task.op.as_copy() {
            (uses[0].region, uses[1].region) = (copy.from, copy.to);
            // Rows whose length varies are moved by a kernel, since a graph cannot update a pitched copy.
            crosses = copy.pitch.is_none() || !task.op.is_elastic();
        }
        for used in uses {
            let (Region { start, end, .. }, buffer) = (used.region, &dag[used.region.buffer]);
            let (name, on_device) = (&buffer.name, buffer.place == Place::Device);
            let far = dag.space(buffer.context, self.home) != dag.space(task.context, self.home);
            if start > end {
                self.fail(field, format!("the range `{name}[{start}..{end}]` ends before it starts"));
            } else if end > buffer.len {
                self.fail(
                    field,
                    format!("`{name}[{start}..{end}]` is past the end: `{name}` has {} elements", buffer.len),
                );
            } else if used.writes() && buffer.adopted.as_ref().is_some_and(|memory| memory.read_only) {
                self.fail(field, format!("it writes `{name}`, which is shared and so read-only"));
            } else if on_device && task.is_host() {
                self.fail(field, format!("a host task cannot touch `{name}`, which is on the device; copy it first"));
            } else if on_device && far && !crosses {
                self.fail(field, format!("`{name}` is in another device's or context's memory; copy it over first"));
            }
        }
    }

    /// A module is loaded once for each context, so a kernel in another would see another variable.
    fn variables(&mut self, task: &TaskDecl) {
        let (dag, variables) = (self.dag, task.op.as_launch().map_or(&[][..], |launch| &launch.variables));
        let mut buffers = variables.iter().map(|used| &dag[used.region.buffer]);
        if let Some(BufferDecl { name, .. }) = buffers.find(|buffer| buffer.context != task.context) {
            let advice = "run it there, or include its part of the DAG once for each context";
            self.fail("kernel", format!("its module's variable `{name}` is in another context; {advice}"));
        }
    }

    fn tensor_map(&mut self, region: Region, map: &TensorMap) {
        let ty = self.dag[region.buffer].ty;
        let is_aligned = region.start.is_multiple_of(TensorMap::GRAIN_BYTES / ty.size());
        let misplaced = || (!is_aligned).then(|| "the range must start at a multiple of 16 bytes".into());
        if let Some(problem) = map.problem(ty, region.len()).or_else(misplaced) {
            self.fail("kernel", format!("the tensor map of `{}`: {problem}", self.dag.describe(region)));
        }
    }

    fn launch(&mut self, launch: &LaunchOp) {
        launch.tensor_maps().into_iter().for_each(|(region, map)| self.tensor_map(region, map));
        let most = Grouping::MOST_CLUSTER_BLOCKS;
        if let Some(cluster) = launch.grouping.cluster.filter(|&cluster| !(1..=most).contains(&volume(cluster))) {
            self.fail("kernel", format!("`cluster` is {cluster:?}; it must hold 1 to {most} blocks"));
        }
        let [x, y, z] = launch.block;
        // A program that sizes its block by its data has no threads where it has no blocks.
        let least = u32::from(!launch.grid.contains(&Count::Fixed(0)));
        let fits = launch.block.iter().zip(limits::BLOCK).all(|(size, most)| (least..=most).contains(size));
        if !fits || u64::from(x * y * z) > limits::BLOCK_THREADS {
            let most = limits::BLOCK_THREADS;
            self.fail("kernel", format!("`block` is {x} x {y} x {z}; it must hold 1 to {most} threads, and 64 in z"));
        }
        let sizes = launch.args.iter().map(|arg| arg.layout(self.dag).0);
        if let Some(at) = sizes.clone().position(|size| size == 0) {
            self.fail("kernel", format!("argument {} is empty", at + 1));
        } else if sizes.sum::<usize>() > limits::ARGUMENT_BYTES {
            self.fail("kernel", format!("its arguments are past the limit of {} bytes", limits::ARGUMENT_BYTES));
        }
    }

    fn copy(&mut self, copy: &CopyOp) {
        let dag = self.dag;
        let (from, to) = (dag.describe(copy.from), dag.describe(copy.to));
        let (from_type, to_type) = (dag[copy.from.buffer].ty, dag[copy.to.buffer].ty);
        if from_type != to_type {
            self.fail("copy", format!("it copies `{from}`, which is {from_type}, to `{to}`, which is {to_type}"));
        } else if copy.source().overlap(copy.target()).is_some() {
            self.fail("copy", format!("it copies between `{from}` and `{to}`, which overlap"));
        } else if copy.pitch.is_some() && copy.len.is_none() {
            self.fail("copy", "a pitched copy needs `len`, the length of a row");
        } else if copy.len.is_none() && copy.from.len() != copy.to.len() {
            let (have, room) = (copy.from.len(), copy.to.len());
            self.fail("copy", format!("`{from}` has {have} elements and `{to}` has {room}; match them, or give `len`"));
        }
    }
}
