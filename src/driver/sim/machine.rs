//! All of a simulation's state, which one lock guards.

use std::collections::HashMap;

use super::Refusal;
use super::capture::Recording;
use super::memory::Memory;
use super::timeline::{Point, Timeline, cost};
use crate::base::{Error, Result};

pub(super) type Id = u64;

/// Where a stream has got to, or where an event was last recorded.
#[derive(Clone, Debug)]
pub(super) enum Position {
    At(Point),
    /// In this capture, after these nodes.
    Captured(Id, Vec<usize>),
}

pub(super) struct Machine {
    pub timeline: Timeline,
    pub memory: Memory,
    /// Each stream's latest real work.
    pub streams: HashMap<Id, Point>,
    /// The streams that are capturing: which capture, and after which nodes.
    pub capturing: HashMap<Id, (Id, Vec<usize>)>,
    pub events: HashMap<Id, Position>,
    pub captures: HashMap<Id, Recording>,
    pub graphs: usize,
    pub calls_until_failure: Option<usize>,
    /// As on a GPU, it fails every later call.
    fault: Option<Error>,
    last_id: Id,
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        Self {
            timeline: Timeline::new(seed),
            memory: Memory::default(),
            streams: HashMap::new(),
            capturing: HashMap::new(),
            events: HashMap::new(),
            captures: HashMap::new(),
            graphs: 0,
            calls_until_failure: None,
            fault: None,
            last_id: 0,
        }
    }

    pub fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    pub fn begin_call(&mut self, name: &'static str) -> Result<()> {
        let fails = self.calls_until_failure == Some(0);
        self.calls_until_failure = self.calls_until_failure.and_then(|calls| calls.checked_sub(1));
        if fails { Err(Refusal::Unknown.of(name)) } else { self.health() }
    }

    pub fn health(&self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// Runs one operation, if there is one. After a fault, work is thrown away.
    fn step(&mut self) -> bool {
        let Some(work) = self.timeline.next() else { return false };
        if self.fault.is_none() {
            self.fault = self.memory.run(&work).err();
        }
        true
    }

    pub fn drain(&mut self) {
        while self.step() {}
    }

    /// Runs until `point` has passed, and no further.
    pub fn run_until(&mut self, point: Point) {
        while !self.timeline.has_run(point) && self.step() {}
    }

    /// The same, with the host waiting.
    pub fn synchronize(&mut self, point: Point) -> Result<()> {
        self.run_until(point);
        if point.us > self.timeline.host_us {
            self.timeline.reach(point.us + cost::HOST_WAKE);
        }
        self.health()
    }

    /// Runs a little, so that a loop of queries ends, and tells whether `point` has passed.
    pub fn query(&mut self, point: Point) -> Result<bool> {
        let most = self.timeline.backlog() / 2 + 1;
        for _ in 0..self.timeline.rng.usize(..=most) {
            if self.timeline.has_run(point) {
                break;
            }
            self.step();
        }
        if self.timeline.has_run(point) {
            self.synchronize(point).map(|()| true)
        } else {
            self.health().map(|()| false)
        }
    }

    /// The latest record of an event. One that was last recorded in a capture has none.
    pub fn recorded(&self, event: Id, call: &'static str) -> Result<Point> {
        match self.events.get(&event) {
            Some(Position::At(point)) => Ok(*point),
            Some(Position::Captured(..)) => Err(Refusal::InvalidValue.of(call)),
            None => Err(Refusal::InvalidHandle.of(call)),
        }
    }

    #[cfg(test)]
    pub fn live_objects(&self) -> usize {
        self.streams.len() + self.events.len() + self.captures.len() + self.graphs + self.memory.blocks()
    }
}
