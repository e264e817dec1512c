//! A launch of rewritten code, prepared for the driver under one binding.

use std::sync::Arc;

use super::Program;
use super::job::{LaunchChoices, model, task_kernel};
use crate::base::Grouping;
use crate::dag::model::{Region, TaskId};
use crate::driver::{ArgBytes, KernelCall, Model};
use crate::exec::closure::binding::Binding;
use crate::exec::device::builtin::steer;
use crate::exec::device::launch::Kernel;
use crate::ptx::{Gate, Latch, Row};
use crate::rewrite::launches::{Catalog, Launch, Variant};

/// What the launches of a gated pass test.
#[derive(Clone, Copy)]
pub(crate) struct Gating {
    /// The address of the loop's latch.
    pub latch: usize,
    /// The loop's judge, and its flag, which they then test in place of the latch.
    pub judged: Option<(TaskId, Region)>,
}

#[derive(Clone)]
pub(crate) struct RewrittenLaunch {
    pub launch: Arc<Launch>,
    pub catalog: Arc<Catalog>,
}

impl RewrittenLaunch {
    pub(super) fn call(&self, program: &Program, binding: &Binding, choices: LaunchChoices) -> KernelCall {
        let launch = &*self.launch;
        let mut kernels =
            Vec::from_iter(launch.tasks.iter().filter_map(|&task| task_kernel(program, binding, task, false)?.ok()));
        let skip = kernels[0].grid.contains(&0);
        let (grid, block, mut args) = match &*launch.variant {
            Variant::Alone(_) if skip => ([1; 3], kernels[0].block, std::mem::take(&mut kernels[0].args)),
            Variant::Alone(_) => (kernels[0].grid, kernels[0].block, std::mem::take(&mut kernels[0].args)),
            Variant::Merged(_, layout) => {
                let row = |(kernel, &(part, turns)): (&Kernel, _)| Row { part, grid: kernel.grid, turns };
                let mut table = layout.table(&Vec::from_iter(kernels.iter().zip(&launch.places).map(row)));
                kernels.iter().enumerate().for_each(|(row, kernel)| self.set_row(&mut table, row, kernel));
                ([launch.blocks as u32, 1, 1], [layout.threads, 1, 1], vec![table])
            }
        };
        args.extend(self.gate(program, binding, choices, grid, skip));
        let shared_bytes = kernels.iter().map(|kernel| kernel.shared_bytes).max().unwrap_or(0);
        let models = launch
            .tasks
            .iter()
            .zip(kernels)
            .filter_map(|(&task, kernel)| model(program, binding, task, choices, kernel.twin));
        let model = Model::together(models).map(|mut model| {
            let latch = self.latch(program, binding, choices);
            model.others.extend(latch.and_then(|latch| latch.tally).map(steer::tally_model));
            if skip { Model::idle(model.issuers) } else { Model { latch: latch.map(|latch| latch.address), ..model } }
        });
        KernelCall {
            function: program.variants.function(&launch.variant),
            args: ArgBytes::new(args.iter().map(Vec::as_slice)),
            priority: choices.priority,
            programmatic: choices.early,
            model: model.map(Arc::new),
            grouping: Grouping::NONE,
            grid,
            block,
            shared_bytes,
        }
    }

    /// Prepares `call` again for a binding that changes only these rows. One of a hundred then costs what one alone does.
    pub(super) fn update(
        &self,
        call: &mut KernelCall,
        rows: &[usize],
        program: &Program,
        binding: &Binding,
        choices: LaunchChoices,
    ) {
        if call.model.is_some() || matches!(*self.launch.variant, Variant::Alone(_)) {
            *call = self.call(program, binding, choices);
            return;
        }
        for &row in rows {
            if let Some(Ok(kernel)) = task_kernel(program, binding, self.launch.tasks[row], false) {
                self.set_row(call.args.argument_mut(0), row, &kernel);
            }
        }
        if let Some(gate) = self.gate(program, binding, choices, call.grid, false) {
            call.args.argument_mut(1)[..gate.len()].copy_from_slice(&gate);
        }
    }

    fn set_row(&self, table: &mut [u8], row: usize, kernel: &Kernel) {
        let code = self.catalog.code_of(self.launch.tasks[row]).and_then(|code| code.kernel.as_deref());
        if let (Variant::Merged(_, layout), Some(code)) = (&*self.launch.variant, code) {
            layout.set_arguments(table, row, code, &kernel.args);
        }
    }

    fn latch(&self, program: &Program, binding: &Binding, choices: LaunchChoices) -> Option<Latch> {
        let (Gating { latch, judged }, is_settled) = (choices.gating?, choices.is_settled);
        let address = judged.map_or(latch, |(_, flag)| binding.span(&program.dag, flag).start);
        let is_judge = judged.is_some_and(|(judge, _)| judge == self.launch.tasks[0]);
        Some(Latch { address, is_settled, tally: is_judge.then_some(latch + steer::PASSES_OFFSET) })
    }

    fn gate(
        &self,
        program: &Program,
        binding: &Binding,
        choices: LaunchChoices,
        grid: [u32; 3],
        skip: bool,
    ) -> Option<Vec<u8>> {
        let ranges = self.launch.prefetch.iter().filter(|_| choices.early);
        let gate = Gate {
            trigger: choices.trigger,
            skip,
            latch: self.latch(program, binding, choices),
            prefetch: ranges.map(|&range| binding.span(&program.dag, range)).collect(),
        };
        let blocks = grid.iter().fold(1usize, |blocks, &size| blocks.saturating_mul(size as usize));
        self.launch.variant.has_gate().then(|| gate.encode(blocks))
    }
}
