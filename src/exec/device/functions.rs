//! Loading the user's kernels, and checking each launch against the real function.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::contexts::Contexts;
use super::modules::{LoadedKernel, Modules};
use super::residency;
use super::variables::Variables;
use crate::base::{Error, Result, Scalar};
use crate::dag::Dag;
use crate::dag::model::{ContextId, Count, KernelId, LaunchOp, TaskDecl};
use crate::driver::{Device, Function};

#[derive(Default)]
pub(crate) struct Functions {
    kernels: HashMap<(KernelId, Option<ContextId>), LoadedKernel>,
    pub variables: Variables,
}

impl Functions {
    pub fn load(dag: &Dag, contexts: &Contexts) -> Result<Self> {
        let (mut functions, mut modules) = (Self::default(), Modules::new(dag));
        let params = Vec::from_iter(dag.params.iter().map(|param| param.value));
        for task in &dag.tasks {
            let Some(launch) = task.op.as_launch() else { continue };
            let kernel = &dag[launch.kernel];
            let mut check = || {
                check_arguments_fit(dag, launch, contexts.get(task.context).device())?;
                if let Entry::Vacant(entry) = functions.kernels.entry((launch.kernel, task.context)) {
                    entry.insert(modules.kernel(launch.kernel, task.context, contexts)?);
                }
                functions.check(dag, task, launch)?;
                functions.check_residency(dag, contexts, task, &params)
            };
            check().map_err(|error| error.at(format_args!("kernel `{}`", kernel.name)).in_task(&task.name))?;
        }
        for (id, symbol) in dag.symbols() {
            let kernel = modules.kernel(symbol.kernel, dag[id].context, contexts);
            let found = kernel.and_then(|kernel| functions.variables.find(dag, id, symbol, &kernel));
            found.map_err(|error| error.at(format_args!("buffer `{}`", dag[id].name)))?;
        }
        Ok(functions)
    }

    /// Loads the kernels that no task launches, for their errors alone.
    pub fn load_unlaunched(&self, dag: &Dag, contexts: &Contexts) -> Result<()> {
        let (launched, mut modules) =
            (HashSet::<_>::from_iter(self.kernels.keys().map(|key| key.0)), Modules::new(dag));
        for id in (0..dag.kernels.len()).map(KernelId::new).filter(|id| !launched.contains(id)) {
            let named = |error: Error| error.at(format_args!("kernel `{}`", dag[id].name));
            modules.kernel(id, None, contexts).map_err(named)?;
        }
        Ok(())
    }

    pub fn get(&self, task: &TaskDecl, launch: &LaunchOp) -> &Arc<dyn Function> {
        &self.kernel(task, launch).function
    }

    pub fn kernel(&self, task: &TaskDecl, launch: &LaunchOp) -> &LoadedKernel {
        &self.kernels[&(launch.kernel, task.context)]
    }

    /// What is wrong with the task's shared memory under these parameter values, if anything.
    pub fn shared_problem(&self, task: &TaskDecl, params: &[Scalar]) -> Option<String> {
        let launch = task.op.as_launch()?;
        let (bytes, most) = (launch.shared_bytes.value(params)?, self.get(task, launch).signature().shared_bytes);
        (bytes > most.into()).then(|| format!("`shared_bytes` is {bytes}, and this kernel can have at most {most}"))
    }

    /// Checks that the blocks which the task needs at once fit on its GPU, under parameters whose sizes are in range.
    pub fn check_residency(&self, dag: &Dag, contexts: &Contexts, task: &TaskDecl, params: &[Scalar]) -> Result<()> {
        let Some(launch) = task.op.as_launch().filter(|_| self.shared_problem(task, params).is_none()) else {
            return Ok(());
        };
        residency::check(dag, contexts, (task, launch), &**self.get(task, launch), params)
    }

    fn check(&self, dag: &Dag, task: &TaskDecl, launch: &LaunchOp) -> Result<()> {
        let function = self.get(task, launch);
        let signature = function.signature();
        let given: Vec<_> = launch.args.iter().map(|arg| arg.layout(dag).0).collect();
        let wanted = signature.params.as_ref().unwrap_or(&given);
        let (threads, most) = (launch.block.iter().product::<u32>(), signature.block_threads);
        let problem = if given.len() != wanted.len() {
            let (first, which) =
                (given.len().min(wanted.len()) + 1, if given.len() < wanted.len() { "missing" } else { "extra" });
            Some(format!(
                "it takes {} arguments and is given {}: argument {first} is {which}",
                wanted.len(),
                given.len()
            ))
        } else if let Some(at) = (0..given.len()).find(|&at| given[at] != wanted[at]) {
            Some(format!("argument {} has {} bytes, and the kernel takes {} there", at + 1, given[at], wanted[at]))
        } else if threads > most {
            Some(format!("`block` has {threads} threads, and this kernel can have at most {most}"))
        } else if self.kernel(task, launch).syncs_grid && !launch.grouping.cooperative {
            Some("it calls `grid.sync()`, which faults unless its launch is `cooperative`".into())
        } else {
            None
        };
        let (problem, shared_bytes) = match launch.shared_bytes {
            Count::Fixed(bytes) => (problem.or_else(|| self.shared_problem(task, &[])), bytes as u32),
            Count::Param { .. } => (problem, signature.shared_bytes),
        };
        problem.map_or_else(|| function.allow_shared(shared_bytes), |problem| Err(Error::invalid(problem)))
    }
}

/// It comes before loading, at which an old driver refuses such a kernel without saying why.
fn check_arguments_fit(dag: &Dag, launch: &LaunchOp, device: &Device) -> Result<()> {
    let (major, minor) = device.compute_capability;
    if major < 9 && !launch.tensor_maps().is_empty() {
        return Err(Error::invalid(format!(
            "a tensor map needs compute capability 9.0, and this GPU has {major}.{minor}"
        )));
    }
    let (bytes, most) = (launch.argument_bytes(dag), device.argument_bytes);
    if bytes <= most {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "its arguments take {bytes} bytes, and this GPU and driver at most {most}; more than 4096 needs the driver for \
         CUDA 12.1 and compute capability 7.0"
    )))
}
