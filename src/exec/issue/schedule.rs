//! A plan made real: for each slot, its streams and its segments, with the events that frame and link them.

use std::sync::Arc;

use super::host_flow::{HostFlow, Turn};
use super::lower::{CarriedEvents, Lowering};
use super::lower_flow::FlowWords;
use super::progress::{Markers, Progress};
use super::replay::Counters;
use super::segment::DeviceSegment;
use super::threads::Threads;
use crate::base::Result;
use crate::driver::{Context, Event, Stream};
use crate::exec::closure::binding::Binding;
use crate::exec::program::Program;
use crate::plan::Plan;
use crate::plan::model::{Segment, Work};

/// One run, as it is handed over to be issued.
pub(crate) struct RunRequest {
    pub slot: usize,
    pub binding: Binding,
    /// The caller's work that it comes after.
    pub after: Vec<Arc<dyn Event>>,
    /// Recorded once it has all ended.
    pub done: Arc<dyn Event>,
    /// It waits for the ends of earlier runs, so it may begin only once those have been recorded.
    pub fenced: bool,
}

/// One segment of one slot.
#[derive(Default)]
struct SlotSegment {
    /// `None` for a host task, a flow that the host decides, and the body of a conditional node.
    device: Option<DeviceSegment>,
    flow: Option<HostFlow>,
    /// What its head stream waits for, or what must have passed before its host task starts.
    waits: Vec<Arc<dyn Event>>,
    /// Recorded at its end, where something on another stream or on the host needs that.
    done: Option<Arc<dyn Event>>,
}

struct Slot {
    segments: Vec<SlotSegment>,
    /// Each run of the slot begins and ends on it, which orders them. It is of the runtime's own context.
    main: Arc<dyn Stream>,
    streams: Vec<Arc<dyn Stream>>,
    start: Option<Arc<dyn Event>>,
    /// The ends of the last segments that are not on `main`.
    ends: Vec<Arc<dyn Event>>,
    /// For the tasks of the next run that wait for all of this one.
    run_end: Option<Arc<dyn Event>>,
    _words: FlowWords,
}

pub(crate) struct Schedule {
    slots: Vec<Slot>,
    threads: Threads,
    home: Arc<dyn Context>,
}

impl Schedule {
    /// `bindings` has one for each slot.
    pub fn new(
        program: &Arc<Program>,
        plan: &Plan,
        bindings: Vec<Binding>,
        counters: &Arc<Counters>,
    ) -> Result<(Self, Progress)> {
        let mut progress = Progress::new(program, plan);
        let (mut slots, carried) = (Vec::new(), carried_events(program, plan, bindings.len())?);
        for (binding, carried) in bindings.into_iter().zip(carried) {
            let streams = plan.streams.iter().map(|&context| program.contexts.get(context).clone().stream());
            let mut lowering = Lowering {
                program,
                plan,
                binding,
                streams: streams.collect::<Result<_>>()?,
                events_made: carried.records.len() + usize::from(carried.run_end.is_some()),
                carried,
                markers: Markers::new(plan),
                states: Default::default(),
                builtins: Default::default(),
                events: Default::default(),
                words: FlowWords::new(program, plan)?,
                owners: Default::default(),
            };
            slots.push(Slot::new(&mut lowering, counters)?);
            progress.events += lowering.events_made;
            progress.slots.push(lowering.markers);
        }
        slots[0]
            .segments
            .iter()
            .filter_map(|lowered| lowered.device.as_ref())
            .for_each(DeviceSegment::load_library_kernels);
        let lanes = slots[0].segments.iter().filter_map(|lowered| Some(lowered.device.as_ref()?.lanes)).max();
        Ok((
            Self {
                threads: Threads::new(lanes.unwrap_or(1), program.contexts.get(None))?,
                slots,
                home: program.contexts.get(None).clone(),
            },
            progress,
        ))
    }

    /// Issues a whole run that needs no dispatcher.
    ///
    /// # Safety
    ///
    /// The request's memory stays allocated, and the host keeps away from it, until the run has ended. Requests take the
    /// slots in turn.
    pub unsafe fn issue_run(&mut self, request: &RunRequest) -> Result<()> {
        let _current = self.home.hold()?;
        self.begin(request)?;
        for segment in 0..self.slots[request.slot].segments.len() {
            // SAFETY: the caller vouches for the run, and segments are in an order that their edges allow.
            unsafe { self.issue(request.slot, segment, &request.binding)? };
        }
        self.finish(request)
    }

    /// Issues a whole run of the first slot into the capture that `stream` is in.
    ///
    /// # Safety
    ///
    /// As for [`Schedule::issue_run`], at each launch of that graph.
    pub unsafe fn issue_into_capture(&mut self, request: &RunRequest, stream: &dyn Stream) -> Result<()> {
        self.begin(request)?;
        for lowered in &mut self.slots[0].segments {
            // SAFETY: as the caller promises.
            lowered.frame(|device| unsafe { device.issue_into_capture(&request.binding) })?;
        }
        self.finish(request)?;
        stream.wait(&*request.done, false)
    }

    pub fn is_capturing(&self) -> Result<bool> {
        self.slots[0].main.is_capturing()
    }

    /// The slot's run before this one must have been finished.
    pub fn begin(&mut self, request: &RunRequest) -> Result<()> {
        let slot = &self.slots[request.slot];
        request.after.iter().try_for_each(|event| slot.main.wait(&**event, false))?;
        slot.start.as_ref().map_or(Ok(()), |start| slot.main.record(&**start, false))
    }

    /// # Safety
    ///
    /// As for [`Schedule::issue_run`]. Of the segments that this one depends on, in this run and the one before, those
    /// on the device have been issued and those on the host have ended. If it waits for the whole run before, that
    /// has been finished. `binding` is the run's, or that which [`Turn::Run`] gave for the segment's body.
    pub unsafe fn issue(&mut self, slot: usize, segment: usize, binding: &Binding) -> Result<()> {
        // SAFETY: as the caller promises; `frame` makes the head stream wait for those on the device.
        self.slots[slot].segments[segment].frame(|device| unsafe { device.issue(binding, &mut self.threads) })
    }

    /// Takes a flow that the host decides as far as it can go now.
    ///
    /// # Safety
    ///
    /// As for [`Schedule::issue`] and [`HostFlow::advance`].
    pub unsafe fn advance_flow(&mut self, slot: usize, segment: usize, binding: &Binding) -> Result<Turn> {
        let SlotSegment { flow, waits, done, .. } = &mut self.slots[slot].segments[segment];
        let flow = flow.as_mut().expect("the segment is a flow's");
        if flow.is_idle() {
            waits.iter().try_for_each(|event| flow.head().wait(&**event, false))?;
        }
        // SAFETY: as the caller promises, and the head has waited for the segments on the device.
        let turn = unsafe { flow.advance(binding, &mut self.threads)? };
        if let (Turn::End(_), Some(done)) = (&turn, done) {
            flow.head().record(&**done, false)?;
        }
        Ok(turn)
    }

    /// Whether the device work that a host segment waits for has ended. All of that has been issued.
    pub fn is_ready(&self, request: &RunRequest, segment: usize) -> Result<bool> {
        for event in &self.slots[request.slot].segments[segment].waits {
            if !event.is_done()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn finish(&mut self, request: &RunRequest) -> Result<()> {
        let slot = &self.slots[request.slot];
        slot.ends.iter().try_for_each(|event| slot.main.wait(&**event, false))?;
        slot.run_end.iter().try_for_each(|event| slot.main.record(&**event, false))?;
        slot.main.record(&*request.done, false)
    }

    /// Every stream that it issues on.
    pub fn streams(&self) -> impl Iterator<Item = Arc<dyn Stream>> {
        self.slots.iter().flat_map(|slot| slot.streams.iter().chain([&slot.main])).cloned()
    }
}

impl Drop for Schedule {
    /// Its runs have ended. This waits for what loading has enqueued, such as in making a library's state.
    fn drop(&mut self) {
        self.streams().for_each(|stream| drop(stream.synchronize()));
    }
}

impl SlotSegment {
    /// Without the events that link it to other segments.
    fn new(lowering: &mut Lowering<'_>, segment: &Segment, counters: &Arc<Counters>) -> Result<Self> {
        let (head, steps, captured, roles) = match &segment.work {
            Work::Device { head, steps, captured, roles } => (*head, steps, *captured, roles),
            Work::Host(task) => {
                return Ok(Self { waits: lowering.carried.waits.remove(task).unwrap_or_default(), ..Self::default() });
            }
        };
        let stream = lowering.streams[head.index()].clone();
        let prepare = |table| DeviceSegment::new(table, stream.clone(), captured, counters.clone());
        let Some(task) = lowering.plan.flow_on_host(segment) else {
            return Ok(Self {
                device: Some(prepare(lowering.table(head, steps, roles, captured)?)?),
                ..Self::default()
            });
        };
        let [opening, closing] = lowering.around_flow(head, roles, task)?.map(prepare);
        let tested = lowering.event(lowering.plan.streams[head.index()], false)?;
        let flow = HostFlow::new(lowering.program, task, [opening?, closing?], tested, lowering.words.of(task));
        Ok(Self { flow: Some(flow), ..Self::default() })
    }

    /// Calls `issue` between the segment's waits and the record of its end.
    fn frame(&mut self, issue: impl FnOnce(&mut DeviceSegment) -> Result<()>) -> Result<()> {
        let Some(device) = &mut self.device else { return Ok(()) };
        self.waits.iter().try_for_each(|event| device.head.wait(&**event, false))?;
        issue(device)?;
        self.done.as_ref().map_or(Ok(()), |done| device.head.record(&**done, false))
    }
}

impl Slot {
    fn new(lowering: &mut Lowering<'_>, counters: &Arc<Counters>) -> Result<Self> {
        let plan = lowering.plan;
        let main_id = (plan.streams.first() == Some(&None)).then_some(0);
        let own_main = || lowering.program.contexts.get(None).clone().stream();
        let main = main_id.map_or_else(own_main, |id| Ok(lowering.streams[id].clone()))?;
        let (streams, run_end) = (lowering.streams.clone(), lowering.carried.run_end.clone());
        let (mut segments, mut start, mut ends) = (Vec::<SlotSegment>::new(), None, Vec::new());
        let head_of = |segment: usize| match plan.segments[segment].work {
            Work::Device { head, .. } => Some(head.index()),
            Work::Host(_) => None,
        };
        let (mut followed, segment_of) = (vec![false; plan.segments.len()], plan.segment_of_tasks());
        plan.segments.iter().flat_map(|segment| &segment.after).for_each(|earlier| followed[earlier.index()] = true);

        for (at, segment) in plan.segments.iter().enumerate() {
            if plan.flows.is_conditional(segment.body) {
                segments.push(SlotSegment::default());
                continue;
            }
            // A body begins and ends on its flow's head, as a run does on the main stream.
            let around = segment.body.map(|body| segment_of[body.flow.index()]);
            let is_on_frame = head_of(at).is_some() && head_of(at) == around.map_or(main_id, head_of);
            let mut lowered = SlotSegment::new(lowering, segment, counters)?;
            let elsewhere = segment.after.iter().filter(|earlier| head_of(earlier.index()) != head_of(at));
            lowered.waits.extend(elsewhere.filter_map(|earlier| segments[earlier.index()].done.clone()));
            let flow = around.and_then(|around| segments[around].flow.as_mut());
            if segment.after.is_empty() && !is_on_frame {
                lowered.waits.push(match &flow {
                    Some(flow) => flow.tested.clone(),
                    None => {
                        let event = start.take().map_or_else(|| lowering.event(None, false), Ok)?;
                        Arc::clone(start.insert(event))
                    }
                });
            }
            if let Some(head) = head_of(at).filter(|_| followed[at] || !is_on_frame) {
                let done = lowered.done.insert(lowering.event(plan.streams[head], false)?);
                flow.map_or(&mut ends, |flow| &mut flow.body_ends).extend((!followed[at]).then(|| done.clone()));
                lowering.markers.segment_ends.insert(at, done.clone());
            }
            segments.push(lowered);
        }
        Ok(Self { segments, main, streams, start, ends, run_end, _words: std::mem::take(&mut lowering.words) })
    }
}

/// Each slot records an event after each device task that the next run waits for, and waits on the slot before it.
fn carried_events(program: &Program, plan: &Plan, slots: usize) -> Result<Vec<CarriedEvents>> {
    let mut all: Vec<_> = (0..slots).map(|_| CarriedEvents::default()).collect();
    for &(earlier, later) in plan.carried.edges.iter().filter(|(earlier, _)| !program.dag[*earlier].is_host()) {
        for slot in 0..slots {
            let known = all[slot].records.get(&earlier).cloned();
            let make = || program.contexts.get(program.dag[earlier].context).clone().event(false);
            let event = known.map_or_else(make, Ok)?;
            all[slot].records.insert(earlier, event.clone());
            all[(slot + 1) % slots].waits.entry(later).or_default().push(event);
        }
    }
    if !plan.carried.after_whole_run.is_empty() {
        for slot in 0..slots {
            let run_end = all[slot].run_end.insert(program.contexts.get(None).clone().event(false)?).clone();
            for &later in &plan.carried.after_whole_run {
                all[(slot + 1) % slots].waits.entry(later).or_default().push(run_end.clone());
            }
        }
    }
    Ok(all)
}
