//! Reads the tasks' code into the catalog that rewriting goes by.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use crate::base::Scalar;
use crate::dag::model::{ContextId, Count, LaunchOp, Op, Place, Region, TaskDecl, TaskId};
use crate::dag::{Dag, Graph, StreamWork};
use crate::driver::Device;
use crate::driver::compile::assembler_options;
use crate::exec::device::builtin::{self, PORTABLE_PTX};
use crate::exec::device::contexts::Contexts;
use crate::exec::device::functions::Functions;
use crate::exec::device::modules::{KernelText, LoadedKernel};
use crate::ptx::{self, Module, Reason, Traits};
use crate::rewrite::launches::{Assembler, Catalog, Code, CodeId, Hardware, TaskKernel};

/// A DAG whose kernels have been compiled and loaded.
#[derive(Clone, Copy)]
pub(crate) struct LoadedDag<'a> {
    pub dag: &'a Dag,
    pub graph: &'a Arc<Graph>,
    pub contexts: &'a Contexts,
    pub functions: &'a Functions,
}

/// What most small kernels need, and all the built-in ones.
const USUAL_REGISTERS: u32 = 32;

/// Kernels that are declared twice over are one code, so that their tasks count as alike.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// The address of the module's text, the entry, and why it must run as it is, if it must.
    Entry(usize, String, Option<&'static str>),
    Declared(usize, Option<&'static str>),
    Builtin(&'static str),
}

struct Reader<'a> {
    dag: &'a Dag,
    loaded: LoadedDag<'a>,
    params: Vec<Scalar>,
    catalog: Catalog,
    by_declaration: HashMap<(usize, Option<ContextId>, Option<&'static str>), CodeId>,
    by_identity: HashMap<(Identity, Option<ContextId>), CodeId>,
}

pub(crate) fn read(loaded: LoadedDag<'_>) -> Catalog {
    let dag = loaded.dag;
    let (params, catalog) = (dag.params.iter().map(|param| param.value).collect(), Catalog::default());
    let (by_declaration, by_identity) = Default::default();
    let mut reader = Reader { dag, loaded, params, catalog, by_declaration, by_identity };
    let tasks = dag.task_ids().map(|task| reader.task(task)).collect();
    Catalog { tasks, ..reader.catalog }
}

impl Reader<'_> {
    fn task(&mut self, id: TaskId) -> Option<TaskKernel> {
        /// Past this, the copy engines do as well as a kernel.
        const MOST_BUILTIN_BYTES: usize = 1 << 20;
        let (dag, task) = (self.dag, &self.dag[id]);
        let why_alone = if dag.stream_work(id) == StreamWork::Nothing {
            return None;
        } else if task.op.counts().iter().any(|count| count.param().is_some()) {
            Some("its sizes follow a parameter")
        } else if !task.outside.is_empty() {
            Some("it waits for or signals an outside event")
        } else {
            task.uncapturable.then_some("it is marked uncapturable")
        };
        let (entry, regions, rows): (_, &[Region], _) = match &task.op {
            Op::Launch(launch) => return Some(self.launch(task, launch, why_alone)),
            Op::Fill(region, _) => (builtin::FILL, &[*region], 1),
            Op::Copy(copy) => {
                (builtin::COPY, &[copy.source(), copy.target()], copy.pitch.map_or(1, |pitch| pitch.rows))
            }
            Op::Join | Op::Spin(_) | Op::Gemm(_) | Op::Call(_) | Op::Flow(_) => return None,
        };
        let is_near = |region: &Region| {
            let (buffer, home) = (&dag[region.buffer], self.loaded.graph.home);
            buffer.place == Place::Device && dag.space(buffer.context, home) == dag.space(task.context, home)
        };
        let len = task.op.as_copy().and_then(|copy| copy.len?.value(&self.params));
        let bytes = len.map_or(regions[0].len(), |len| len as usize * rows) * dag[regions[0].buffer].ty.size();
        if why_alone.is_some() || bytes > MOST_BUILTIN_BYTES || !regions.iter().all(is_near) {
            return None;
        }
        let code = self.builtin(entry, task.context);
        let argument_bytes = self.catalog[code].traits.as_ref().map_or(0, |traits| traits.argument_bytes);
        let (grid, block) = builtin::sizes_over(bytes);
        Some(TaskKernel { code, grid, block, shared_bytes: 0, argument_bytes, why_alone })
    }

    fn launch(&mut self, task: &TaskDecl, launch: &LaunchOp, why_alone: Option<&'static str>) -> TaskKernel {
        let declaration = (launch.kernel.index(), task.context, why_untouched(self.dag, launch));
        let code = self.by_declaration.get(&declaration).copied().unwrap_or_else(|| self.declared(task, launch));
        self.by_declaration.insert(declaration, code);
        let size = |count: Count| count.value(&self.params).unwrap_or(0) as u32;
        let taken = self.catalog[code].traits.as_ref().map_or(0, |traits| traits.argument_bytes);
        TaskKernel {
            grid: launch.grid.map(size),
            block: launch.block,
            shared_bytes: size(launch.shared_bytes),
            argument_bytes: launch.argument_bytes(self.dag).max(taken),
            code,
            why_alone,
        }
    }

    fn declared(&mut self, task: &TaskDecl, launch: &LaunchOp) -> CodeId {
        let (source, LoadedKernel { function, text, .. }) =
            (&self.dag[launch.kernel].source, self.loaded.functions.kernel(task, launch));
        let untouched = why_untouched(self.dag, launch);
        let identity = match text {
            KernelText::Ptx { ptx, entry } => Identity::Entry(Arc::as_ptr(ptx).addr(), entry.clone(), untouched),
            KernelText::NotCompiled | KernelText::Hidden => Identity::Declared(launch.kernel.index(), untouched),
        };
        self.code(identity, task.context, |mut code| {
            code.registers = function.signature().registers.unwrap_or(USUAL_REGISTERS);
            match text {
                KernelText::Hidden => code.traits = Err("it is not given as CUDA C or PTX".into()),
                KernelText::NotCompiled => {
                    (code.may_trigger, code.reads_stale) = (source.programmatic, Some(false));
                    code.assembler = Some(Assembler::Nvrtc(Arc::default()));
                }
                KernelText::Ptx { ptx, entry } => match ptx.read() {
                    Ok(module) => describe(&mut code, module, entry, ptx.by_nvrtc.then_some(&source.options)),
                    Err(why) => code.traits = Err(why.clone()),
                },
            }
            if let Some(why) = untouched {
                code.traits = Err(why.into());
            }
            code
        })
    }

    fn builtin(&mut self, entry: &'static str, context: Option<ContextId>) -> CodeId {
        static MODULE: LazyLock<Result<Arc<Module>, Reason>> =
            LazyLock::new(|| Module::read(PORTABLE_PTX.into()).map(Arc::new));
        self.code(Identity::Builtin(entry), context, |mut code| {
            match &*MODULE {
                Ok(module) => describe(&mut code, module, entry, None),
                Err(why) => code.traits = Err(why.clone()),
            }
            Code { assembler: None, ..code }
        })
    }

    /// The code of this identity. If it is new, `fill` is given one of which nothing is known but its context.
    fn code(&mut self, identity: Identity, context: Option<ContextId>, fill: impl FnOnce(Code) -> Code) -> CodeId {
        let key = (identity, context);
        if let Some(&known) = self.by_identity.get(&key) {
            return known;
        }
        let blank = Code {
            traits: Ok(Traits::plain()),
            kernel: None,
            assembler: Some(Assembler::Driver(None)),
            hardware: self.hardware(context),
            registers: USUAL_REGISTERS,
            may_trigger: true,
            reads_stale: None,
            context,
        };
        let (code, id) = (fill(blank), CodeId::new(self.catalog.codes.len()));
        self.catalog.codes.push(code);
        self.by_identity.insert(key, id);
        id
    }

    fn hardware(&self, context: Option<ContextId>) -> Hardware {
        let device = self.loaded.contexts.get(context).device();
        let sms = self.loaded.contexts.sms(self.dag, context);
        let threads_per_sm = match device.compute_capability {
            (7, 5) => 1024,
            (8, 1..) | (11.., _) => 1536,
            _ => 2048,
        };
        let Device { shared_bytes: shared_bytes_per_sm, programmatic: early, argument_bytes, .. } = *device;
        Hardware { sms, threads_per_sm, shared_bytes_per_sm, early, argument_bytes }
    }
}

/// Why a launch must run its kernel as it is, whatever that kernel's code, if it must.
fn why_untouched(dag: &Dag, launch: &LaunchOp) -> Option<&'static str> {
    if !dag[launch.kernel].source.rewrite {
        Some("its kernel is declared with `rewrite = false`")
    } else if launch.grouping.cooperative {
        Some("its launch is cooperative")
    } else if launch.grouping.cluster.is_some() {
        Some("it is launched in clusters")
    } else {
        (!launch.tensor_maps().is_empty()).then_some("it is given a TMA descriptor")
    }
}

/// Fills in what the PTX tells. With `nvrtc_options`, NVRTC assembled it.
fn describe(code: &mut Code, module: &Arc<Module>, entry: &str, nvrtc_options: Option<&Vec<String>>) {
    let header = module.header;
    code.may_trigger = module.may_trigger(entry);
    code.reads_stale = module.has_entry(entry).then(|| module.may_read_stale(entry));
    code.assembler = Some(match nvrtc_options {
        Some(options) => {
            // NVRTC writes the header itself.
            code.hardware = code.hardware.within(header);
            Assembler::Nvrtc(assembler_options(options, &header.architecture()).into())
        }
        None => Assembler::Driver(header.suffix),
    });
    let kernel = ptx::Kernel::read(module, entry).map(Arc::new);
    code.traits = kernel.as_ref().map(|kernel| kernel.traits.clone()).map_err(Reason::clone);
    code.kernel = kernel.ok();
}
