//! From a declared kernel to a loaded function: compiling its code, and sharing modules between kernels.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, OnceLock};

use cudarc::driver::CudaFunction;

use super::contexts::Contexts;
use crate::base::{Error, Result};
use crate::dag::model::{Code, ContextId, KernelDecl, KernelId};
use crate::dag::{Dag, Source};
use crate::driver::compile::{Compiled, CudaSource, compile_entries};
use crate::driver::{Context, Entries, Function, Image, Module, cuda};
use crate::ptx::{self, Reason};

/// A function that the program has loaded, in the runtime's own context.
impl From<CudaFunction> for Source {
    fn from(function: CudaFunction) -> Self {
        Self::new(Code::Loaded(Arc::new(function)))
    }
}

/// A declared kernel, loaded into one context.
pub(crate) struct LoadedKernel {
    pub function: Arc<dyn Function>,
    pub text: KernelText,
    /// `None` for the caller's own function.
    pub module: Option<Arc<dyn Module>>,
    /// Its PTX has a barrier over the whole grid.
    pub syncs_grid: bool,
}

/// A kernel's code, as far as it can be had.
pub(crate) enum KernelText {
    Ptx {
        /// All the kernels of one source share this very value.
        ptx: Arc<Ptx>,
        /// Its name there.
        entry: String,
    },
    /// CUDA C on `sim`.
    NotCompiled,
    /// A binary, or the caller's own function.
    Hidden,
}

/// A module's PTX, which is read at most once, when something first asks.
pub(crate) struct Ptx {
    text: Arc<str>,
    /// NVRTC assembled it, and not the driver.
    pub by_nvrtc: bool,
    /// Without this, no kernel of it has a barrier over the grid, and it need not be read to tell.
    may_sync_grid: bool,
    read: OnceLock<Result<Arc<ptx::Module>, Reason>>,
}

impl Ptx {
    fn new(text: Arc<str>, by_nvrtc: bool) -> Arc<Self> {
        Arc::new(Self { may_sync_grid: text.contains("%envreg"), text, by_nvrtc, read: OnceLock::new() })
    }

    pub fn read(&self) -> Result<&Arc<ptx::Module>, &Reason> {
        self.read.get_or_init(|| ptx::Module::read(self.text.clone()).map(Arc::new)).as_ref()
    }

    fn syncs_grid(&self, entry: &str) -> bool {
        self.may_sync_grid && self.read().is_ok_and(|module| module.syncs_grid(entry))
    }
}

/// What a module is made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ModuleCode<'a> {
    Cuda(CudaSource<'a>),
    Finished(Image<'a>),
}

impl ModuleCode<'_> {
    fn address(self) -> *const u8 {
        match self {
            Self::Cuda(CudaSource { text, .. }) | Self::Finished(Image::Ptx(text)) => text.as_ptr(),
            Self::Finished(Image::Binary(bytes)) => bytes.as_ptr(),
        }
    }
}

/// Code that is ready to load on one kind of GPU, any number of times.
struct Built {
    /// `None` unless it was CUDA C, and has been compiled.
    compiled: Option<Compiled>,
    ptx: Option<Arc<Ptx>>,
    /// `None` where only the driver can tell.
    entries: Option<Arc<Entries>>,
}

/// Kernels with the same code share a module in each context, and so its variables. Where one of those is a buffer, each
/// included copy of a DAG has a module of its own.
#[derive(PartialEq, Eq, Hash)]
struct Instance<'a> {
    unit: usize,
    context: Option<ContextId>,
    included_as: &'a str,
}

/// One of a DAG's distinct codes.
struct Unit<'a> {
    code: ModuleCode<'a>,
    /// Those of all the kernels that it is to be compiled for.
    entries: Vec<&'a str>,
    /// One of its variables is a buffer.
    has_symbols: bool,
}

/// What has been compiled and loaded so far for one DAG.
pub(super) struct Modules<'a> {
    dag: &'a Dag,
    units: Vec<Unit<'a>>,
    /// For each kernel; `None` for the caller's own function.
    unit_of: Vec<Option<usize>>,
    /// By unit and compute capability.
    built: HashMap<(usize, (u32, u32)), Built>,
    loaded: HashMap<Instance<'a>, Arc<dyn Module>>,
}

impl<'a> Modules<'a> {
    pub fn new(dag: &'a Dag) -> Self {
        // Many kernels may share one long text, which is then hashed once.
        let (mut units, mut by_address, mut by_contents) = (Vec::new(), HashMap::new(), HashMap::new());
        let mut unit_for = |kernel: &'a KernelDecl| {
            let (code, Source { path, options, .. }) = (module_code(&kernel.source)?, &kernel.source);
            let known = by_address.entry((code.address(), path, options));
            let unit = *known.or_insert_with(|| *by_contents.entry(code).or_insert(units.len()));
            if unit == units.len() {
                units.push(Unit { code, entries: Vec::new(), has_symbols: false });
            }
            units[unit].entries.push(entry_of(kernel));
            Some(unit)
        };
        let unit_of = Vec::from_iter(dag.kernels.iter().map(&mut unit_for));
        for unit in dag.symbols().filter_map(|(_, symbol)| unit_of[symbol.kernel.index()]) {
            units[unit].has_symbols = true;
        }
        Self { dag, units, unit_of, built: HashMap::new(), loaded: HashMap::new() }
    }

    pub fn kernel(&mut self, kernel: KernelId, id: Option<ContextId>, contexts: &Contexts) -> Result<LoadedKernel> {
        let (unit, kernel) = (self.unit_of[kernel.index()], &self.dag[kernel]);
        let (entry, context) = (entry_of(kernel), contexts.get(id).clone());
        let Some(unit) = unit else { return adopt(&kernel.source, id, context) };
        let Unit { code, ref entries, has_symbols } = self.units[unit];
        let built = match self.built.entry((unit, context.device().compute_capability)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(build(code, entries, &*context)?),
        };
        let (image, without_ptx) = match (code, &built.compiled) {
            (ModuleCode::Finished(image), _) => (image, KernelText::Hidden),
            (ModuleCode::Cuda(_), Some(compiled)) => (compiled.image(), KernelText::Hidden),
            (ModuleCode::Cuda(_), None) => (Image::Ptx(""), KernelText::NotCompiled),
        };
        let included_as = if has_symbols { &kernel.source.included_as } else { "" };
        let module = match self.loaded.entry(Instance { unit, context: id, included_as }) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(context.load(image)?),
        };
        let symbol = built.entries.as_ref().map_or(Ok(entry), |entries| entries.find(entry))?;
        Ok(LoadedKernel {
            function: module.clone().function(symbol)?,
            text: built.ptx.clone().map_or(without_ptx, |ptx| KernelText::Ptx { ptx, entry: symbol.into() }),
            module: Some(module.clone()),
            syncs_grid: built.ptx.as_ref().is_some_and(|ptx| ptx.syncs_grid(symbol)),
        })
    }
}

fn entry_of(kernel: &KernelDecl) -> &str {
    kernel.source.entry.as_ref().unwrap_or(&kernel.name)
}

/// `None` for the caller's own function.
fn module_code(source: &Source) -> Option<ModuleCode<'_>> {
    Some(match &source.code {
        Code::Cuda(text) => {
            ModuleCode::Cuda(CudaSource { text, path: source.path.as_deref(), options: &source.options })
        }
        Code::Ptx(text) => ModuleCode::Finished(Image::Ptx(text)),
        Code::Binary(bytes) => ModuleCode::Finished(Image::Binary(bytes)),
        Code::Loaded(_) => return None,
    })
}

/// The caller's own function.
fn adopt(source: &Source, id: Option<ContextId>, context: Arc<dyn Context>) -> Result<LoadedKernel> {
    let function = if let Code::Loaded(function) = &source.code { function.downcast_ref() } else { None };
    let elsewhere = || Error::invalid("a loaded function can run only in the runtime's own context");
    let function = cuda::adopt_function(context, function.filter(|_| id.is_none()).ok_or_else(elsewhere)?)?;
    Ok(LoadedKernel { function, text: KernelText::Hidden, module: None, syncs_grid: false })
}

fn build(code: ModuleCode<'_>, entries: &[&str], context: &dyn Context) -> Result<Built> {
    // `sim` runs no code, and must work where there is no NVRTC.
    let simulated = context.device().simulated;
    Ok(match code {
        ModuleCode::Cuda(_) if simulated => Built { compiled: None, ptx: None, entries: None },
        ModuleCode::Cuda(source) => {
            let compiled = compile_entries(source, entries, context.device().compute_capability)?;
            Built {
                ptx: Some(Ptx::new(compiled.ptx.clone(), !compiled.cubin.is_empty())),
                entries: Some(compiled.entries.clone()),
                compiled: Some(compiled),
            }
        }
        ModuleCode::Finished(image) => Built {
            compiled: None,
            ptx: if let Image::Ptx(text) = image { Some(Ptx::new(text.into(), false)) } else { None },
            entries: if simulated { None } else { Entries::of(image).map(Arc::new) },
        },
    })
}
