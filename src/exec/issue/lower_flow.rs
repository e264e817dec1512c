//! From the plan of a loop or a branch to what issues it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::device_flow::{DeviceFlow, Link, Links, PassTable};
use super::lower::{Enclosure, Lowering};
use crate::base::Result;
use crate::dag::Body;
use crate::dag::model::TaskId;
use crate::driver::Allocation;
use crate::exec::device::builtin::steer::LATCH_BYTES;
use crate::exec::program::rewritten::Gating;
use crate::exec::program::{Program, flow};
use crate::plan::Plan;
use crate::plan::flows::OnDevice;
use crate::plan::model::{Step, StreamId, StreamRole, Work};
use crate::plan::script::{PassKind, Piece};
use crate::plan::seams::Seam;

/// The memory that one slot's flows keep for themselves: a latch on the device, or a pinned copy of the flag.
#[derive(Default)]
pub(crate) struct FlowWords {
    addresses: HashMap<TaskId, usize>,
    _memory: Vec<Box<dyn Allocation>>,
}

impl FlowWords {
    pub fn new(program: &Program, plan: &Plan) -> Result<Self> {
        let mut words = Self::default();
        for on_host in [false, true] {
            let flows = Vec::from_iter(plan.flows.0.iter().filter(|(_, on_device)| on_device.is_err() == on_host));
            if !flows.is_empty() {
                let memory = program.runtime.home().allocate(flows.len() * LATCH_BYTES, on_host)?;
                let addresses = (memory.address()..).step_by(LATCH_BYTES);
                words.addresses.extend(flows.into_iter().map(|(&task, _)| task).zip(addresses));
                words._memory.push(memory);
            }
        }
        Ok(words)
    }

    pub fn of(&self, flow: TaskId) -> usize {
        self.addresses[&flow]
    }
}

impl Lowering<'_> {
    /// `owner` is equal only for flows that never run at once, which may then share their libraries' state.
    pub(super) fn device_flow(&mut self, task: TaskId, on_device: &OnDevice, owner: [usize; 2]) -> Result<DeviceFlow> {
        let (program, plan, latch) = (self.program, self.plan, self.words.of(task));
        let op = flow::op_of(&program.dag, task);
        let gating = Gating { latch, judged: on_device.judge.zip(op.flag) };
        let fresh = plan.streams.len() + self.owners.len();
        let owner = *self.owners.entry(owner).or_insert(fresh);
        let (mut kinds, mut passes, mut links) = (Vec::new(), BTreeMap::new(), Links::default());
        list_passes(&on_device.script, &mut kinds);
        kinds.sort_unstable();
        kinds.dedup();
        // The graph around a body may still have waits to come for its own events.
        let (binding, events) = (self.binding.clone(), std::mem::take(&mut self.events));
        for kind in kinds {
            let segments = &plan.segments[plan.segments_of(Some(Body { flow: task, is_else: kind.is_else }))];
            let Some(Work::Device { head, steps, roles, .. }) = segments.first().map(|segment| &segment.work) else {
                continue;
            };
            self.binding = binding.within(op, kind.swapped);
            let enclosure = Enclosure { owner, gating: kind.gated.then_some(gating) };
            let mut roles = roles.clone();
            if let Some(seams) = &on_device.seams {
                links = self.links(*head, steps, &roles, seams)?;
                roles.iter_mut().for_each(|role| (role.forked, role.joined) = (false, false));
            }
            let table = self.body_table(*head, steps, &roles, enclosure)?;
            passes.insert(kind, PassTable::new(table, self.streams[head.index()].clone()));
        }
        (self.binding, self.events) = (binding.clone(), events);
        let spare = || program.runtime.home().stream();
        let head = passes.values().next().map_or_else(spare, |pass: &PassTable| Ok(Arc::clone(&pass.head)))?;
        let (script, steer) = (on_device.script.clone(), program.runtime.steering()?);
        Ok(DeviceFlow {
            task,
            script,
            passes,
            links,
            head,
            steer,
            latch,
            binding,
            version: 0,
            program: program.clone(),
        })
    }

    /// Each stream has one event. Between two passes, it first still stands for the end of the pass before last.
    fn links(&mut self, head: StreamId, steps: &[Step], roles: &[StreamRole], seams: &[Seam]) -> Result<Links> {
        let events = roles.iter().map(|role| Ok((role.stream, self.event(None, false)?)));
        let events: BTreeMap<_, _> = events.collect::<Result<_>>()?;
        let stream_of = |launch: TaskId| {
            steps
                .iter()
                .find(|step| matches!(step, Step::Launch { task, .. } if *task == launch))
                .map_or(head, |step| step.stream())
        };
        let record = |on: StreamId| Link::Record(self.streams[on.index()].clone(), events[&on].clone());
        let wait = |on: StreamId, of: StreamId| Link::Wait(self.streams[on.index()].clone(), events[&of].clone());
        let waits = |lag| {
            seams.iter().filter(move |seam| seam.lag == lag).map(|seam| wait(stream_of(seam.to), stream_of(seam.from)))
        };
        let others = || events.keys().copied().filter(|&stream| stream != head);
        let joined = roles.iter().filter(|role| role.joined).map(|role| role.stream);
        Ok(Links {
            before: [record(head)].into_iter().chain(others().flat_map(|on| [wait(on, head), record(on)])).collect(),
            between: waits(2).chain(events.keys().copied().map(record)).chain(waits(1)).collect(),
            after: joined.flat_map(|on| [record(on), wait(head, on)]).collect(),
        })
    }
}

fn list_passes(pieces: &[Piece], kinds: &mut Vec<PassKind>) {
    for piece in pieces {
        match piece {
            Piece::Pass(kind) => kinds.push(*kind),
            Piece::Conditional { body, .. } => list_passes(body, kinds),
            Piece::Steer(_) | Piece::Exchange => {}
        }
    }
}
