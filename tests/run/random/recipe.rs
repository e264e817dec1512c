//! A random DAG as plain data, which is both declared to cudag and run by the reference.

use std::ops::Range;

use cudag::{ContextSpec, Pitch, Role};
use fastrand::Rng;

/// The parameters are a salt, and then sizes from 0 to [`MOST_SIZE`].
pub const PARAMS: usize = 3;
pub const MOST_SIZE: usize = 4;
/// The threads in a block of `stir`.
pub const BLOCK: usize = 4;

/// A context, and a number that is equal for contexts that reach the same memory. The runtime's own has 0.
pub type Place = (ContextSpec, usize);

#[derive(Debug)]
pub struct Store {
    pub len: usize,
    pub on_host: bool,
    pub role: Option<Role>,
    pub temp: bool,
    pub context: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Part {
    pub store: usize,
    pub range: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
pub enum Size {
    Fixed(usize),
    Param(usize),
}

#[derive(Clone, Debug)]
pub struct Stir {
    pub from: Part,
    pub to: Part,
    /// Whether what `to` held goes into the result.
    pub keep: bool,
}

#[derive(Clone, Debug)]
pub enum Work {
    Join,
    Spin { us: f64, reads: Option<Part>, updates: Option<Part> },
    Fill(Part, u32),
    Copy { from: Part, to: Part, len: Size, pitch: Option<Pitch> },
    Kernel { stir: Stir, blocks: Size, programmatic: bool },
    Host(Stir),
}

#[derive(Debug)]
pub struct Step {
    pub work: Work,
    pub after: Vec<usize>,
    pub context: Option<usize>,
    pub uncapturable: bool,
}

#[derive(Debug)]
pub struct Recipe {
    pub places: Vec<Place>,
    pub stores: Vec<Store>,
    pub steps: Vec<Step>,
}

impl Work {
    /// Each part that it declares, and whether it may change it.
    pub fn accesses(&self) -> Vec<(&Part, bool)> {
        match self {
            Self::Join => Vec::new(),
            Self::Spin { reads, updates, .. } => {
                reads.iter().map(|part| (part, false)).chain(updates.iter().map(|part| (part, true))).collect()
            }
            Self::Fill(to, _) => vec![(to, true)],
            Self::Copy { from, to, .. }
            | Self::Kernel { stir: Stir { from, to, .. }, .. }
            | Self::Host(Stir { from, to, .. }) => vec![(from, false), (to, true)],
        }
    }
}

impl Recipe {
    pub fn new(rng: &mut Rng, places: &[Place], most_steps: usize) -> Self {
        let context = |rng: &mut Rng| rng.usize(..=places.len()).checked_sub(1);
        let stores = (0..rng.usize(3..=3 + most_steps / 6)).map(|at| {
            let role =
                [Some(Role::Input), Some(Role::Output), None, None, None][if at < 2 { at } else { rng.usize(..5) }];
            let on_host = rng.u8(..4) < if role.is_some() { 3 } else { 1 };
            Store { len: rng.usize(16..40), on_host, role, temp: role.is_none() && rng.bool(), context: context(rng) }
        });
        let stores: Vec<_> = stores.collect();
        let defined = stores.iter().map(|store| vec![!store.temp; store.len]).collect();
        // Many DAGs have no cuts, since those take another path through the executor.
        let (hosts, uncapturables, steps) = (rng.u8(..3) == 0, rng.u8(..3) == 0, rng.usize(1..=most_steps));
        let mut cook = Cook { recipe: Self { places: places.to_vec(), stores, steps: Vec::new() }, rng, defined };
        while cook.recipe.steps.len() < steps {
            let (at, context) = (cook.recipe.steps.len(), context(cook.rng));
            let Some(work) = cook.work(context, hosts) else { continue };
            for (part, _) in work.accesses() {
                cook.defined[part.store][part.range.clone()].fill(true);
            }
            let edges = if matches!(work, Work::Join | Work::Spin { .. }) { 4 } else { 2 };
            let after = (0..cook.rng.usize(..edges).min(at)).map(|_| cook.rng.usize(..at)).collect();
            let on_device = !matches!(work, Work::Host(_));
            let uncapturable = on_device && uncapturables && cook.rng.u8(..6) == 0;
            cook.recipe.steps.push(Step { work, after, context: context.filter(|_| on_device), uncapturable });
        }
        cook.recipe
    }

    pub fn stores_with(&self, role: Role) -> impl Iterator<Item = usize> {
        (0..self.stores.len()).filter(move |&at| self.stores[at].role == Some(role))
    }
}

/// The device memory that a task can touch.
#[derive(Clone, Copy)]
enum Reach {
    Nothing,
    Of(Option<usize>),
    All,
}

struct Cook<'a> {
    recipe: Recipe,
    rng: &'a mut Rng,
    /// The elements that may be read: of a `temp` buffer, those written so far.
    defined: Vec<Vec<bool>>,
}

impl Cook<'_> {
    /// `None` where the draw would not be valid.
    fn work(&mut self, context: Option<usize>, hosts: bool) -> Option<Work> {
        let (near, len) = (Reach::Of(context), self.len());
        let param = Size::Param(self.rng.usize(1..PARAMS));
        Some(match self.rng.u8(..16) {
            0 => Work::Join,
            1..=4 => {
                let [reads, updates] =
                    [3, 4].map(|odds| self.part(near, len, true).filter(|_| self.rng.u8(..odds) == 0));
                Work::Spin { us: self.rng.choice([0.0, 2.0, 10.0, 40.0])?, reads, updates }
            }
            5 => Work::Fill(self.part(near, len, false)?, self.rng.u32(..)),
            6 | 7 => {
                let (from, to) = self.pair(Reach::All, [len; 2], false)?;
                Work::Copy { from, to, len: Size::Fixed(len), pitch: None }
            }
            8 => {
                let (from, to) = self.pair(Reach::All, [len.max(MOST_SIZE); 2], true)?;
                self.keeps_the_rest(&to).then_some(Work::Copy { from, to, len: param, pitch: None })?
            }
            9 => {
                let (rows, width) = (self.rng.usize(1..=3), self.rng.usize(1..=MOST_SIZE));
                let (len, reach) = if width == MOST_SIZE { (param, near) } else { (Size::Fixed(width), Reach::All) };
                let pitches = [(); 2].map(|()| width + self.rng.usize(..4));
                let (from, to) = self.pair(reach, pitches.map(|pitch| pitch * (rows - 1) + width), true)?;
                Work::Copy { from, to, len, pitch: Some(Pitch { rows, from: pitches[0], to: pitches[1] }) }
            }
            10..=13 => {
                let (keep, elastic) = (self.rng.bool(), self.rng.u8(..3) == 0);
                let (from, to) = self.pair(near, [len; 2], keep || elastic)?;
                let keep = keep || elastic && !self.keeps_the_rest(&to);
                let blocks = if elastic { param } else { Size::Fixed(len.div_ceil(BLOCK)) };
                Work::Kernel { stir: Stir { from, to, keep }, blocks, programmatic: self.rng.bool() }
            }
            _ => {
                let keep = self.rng.bool();
                let (from, to) = self.pair(Reach::Nothing, [len; 2], keep).filter(|_| hosts)?;
                Work::Host(Stir { from, to, keep })
            }
        })
    }

    /// Often that of a whole buffer, so that some buffers carry nothing from run to run.
    fn len(&mut self) -> usize {
        let whole = self.recipe.stores[self.rng.usize(..self.recipe.stores.len())].len;
        if self.rng.u8(..3) == 0 { whole } else { self.rng.usize(1..=16) }
    }

    /// What a parameter leaves out of a write to an output is unspecified.
    fn keeps_the_rest(&self, part: &Part) -> bool {
        self.recipe.stores[part.store].role != Some(Role::Output)
    }

    fn pair(&mut self, reach: Reach, lens: [usize; 2], target_is_read: bool) -> Option<(Part, Part)> {
        let (from, to) = (self.part(reach, lens[0], true)?, self.part(reach, lens[1], target_is_read)?);
        let apart = from.store != to.store || from.range.end <= to.range.start || to.range.end <= from.range.start;
        // Tasks seldom write inputs, which would keep runs from overlapping.
        let spared = self.recipe.stores[to.store].role == Some(Role::Input) && self.rng.u8(..8) > 0;
        (apart && !spared).then_some((from, to))
    }

    fn part(&mut self, reach: Reach, len: usize, is_read: bool) -> Option<Part> {
        let memory = |context: Option<usize>| context.map_or(0, |at| self.recipe.places[at].1);
        (0..4).find_map(|_| {
            let at = self.rng.usize(..self.recipe.stores.len());
            let store = &self.recipe.stores[at];
            let start = self.rng.usize(..=store.len.checked_sub(len)?);
            let reached = match reach {
                Reach::Nothing => store.on_host,
                Reach::Of(context) => store.on_host || memory(context) == memory(store.context),
                Reach::All => true,
            };
            let range = start..start + len;
            let readable = !is_read || !self.defined[at][range.clone()].contains(&false);
            (reached && readable).then_some(Part { store: at, range })
        })
    }
}
