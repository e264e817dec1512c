//! What a recipe means: its tasks in order, on the host, with none of cudag's code.

use std::collections::BTreeSet;

use cudag::Pitch;
use twox_hash::XxHash3_64;

use super::recipe::{BLOCK, PARAMS, Part, Recipe, Size, Stir, Work};

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

fn mix(z: u64) -> u64 {
    let rounds = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];
    rounds.into_iter().fold(z, |z, (shift, factor)| (z ^ z >> shift).wrapping_mul(factor))
}

/// What `stir.cu` does with this many threads.
pub fn stir(from: &[u32], to: &mut [u32], salt: u32, keep: bool, threads: usize) {
    for (at, (to, from)) in to.iter_mut().zip(from.iter().rev()).enumerate().take(threads) {
        let terms = [if keep { to.wrapping_mul(31) } else { 0 }, from.wrapping_mul(2_654_435_761), salt, at as u32];
        *to = terms.into_iter().fold(0, u32::wrapping_add);
    }
}

pub struct Reference<'a> {
    recipe: &'a Recipe,
    pub memory: Vec<Vec<u32>>,
    pub params: [u32; PARAMS],
    /// For each task, the spins that it depends on directly or through joins.
    feeds: Vec<BTreeSet<usize>>,
    /// By task, the latest value of each spin.
    values: Vec<Option<u64>>,
    runs: u64,
}

impl<'a> Reference<'a> {
    /// Buffer `n` starts as `Init::Random(n)`.
    pub fn new(recipe: &'a Recipe, params: [u32; PARAMS]) -> Self {
        let random =
            |seed, len| (1..=len as u64).map(|n| mix(n.wrapping_mul(GOLDEN).wrapping_add(seed)) as u32).collect();
        let memory = recipe.stores.iter().zip(0..).map(|(store, seed)| random(seed, store.len)).collect();
        let values = recipe.steps.iter().map(|step| matches!(step.work, Work::Spin { .. }).then_some(0)).collect();
        Self { recipe, memory, params, feeds: feeds(recipe), values, runs: 0 }
    }

    pub fn run(&mut self) {
        let (mut spins, params) = (0, self.params);
        let size = |size: Size| match size {
            Size::Fixed(size) => size,
            Size::Param(at) => params[at] as usize,
        };
        for (task, step) in self.recipe.steps.iter().enumerate() {
            match &step.work {
                Work::Join => {}
                Work::Spin { .. } => {
                    spins += 1;
                    let own = mix(self.runs.wrapping_mul(GOLDEN).wrapping_add(spins));
                    let sum =
                        self.feeds[task].iter().filter_map(|&spin| self.values[spin]).fold(own, u64::wrapping_add);
                    self.values[task] = Some(mix(sum));
                }
                Work::Fill(to, value) => self.part(to).fill(*value),
                Work::Copy { from, to, len, pitch } => {
                    let (source, len) = (self.part(from).to_vec(), size(*len));
                    let pitch = pitch.unwrap_or(Pitch { rows: 1, from: 0, to: 0 });
                    for row in 0..pitch.rows {
                        self.part(to)[row * pitch.to..][..len].copy_from_slice(&source[row * pitch.from..][..len]);
                    }
                }
                Work::Kernel { stir, blocks, .. } => self.stir(stir, size(*blocks) * BLOCK),
                Work::Host(stir) => self.stir(stir, usize::MAX),
            }
        }
        self.runs += 1;
    }

    pub fn checksum(&self) -> u64 {
        let spins = self.values.iter().flatten().flat_map(|value| value.to_le_bytes());
        let mut kept = Vec::from_iter((0..self.memory.len()).filter(|&at| !self.recipe.stores[at].temp));
        kept.sort_by_key(|at| format!("b{at}"));
        let elements = kept.into_iter().flat_map(|at| &self.memory[at]).flat_map(|element| element.to_le_bytes());
        XxHash3_64::oneshot(&spins.chain(elements).collect::<Vec<_>>())
    }

    fn stir(&mut self, Stir { from, to, keep }: &Stir, threads: usize) {
        let (source, salt) = (self.part(from).to_vec(), self.params[0]);
        stir(&source, self.part(to), salt, *keep, threads);
    }

    fn part(&mut self, part: &Part) -> &mut [u32] {
        &mut self.memory[part.store][part.range.clone()]
    }
}

/// For each task, those that it names in `after` and its nearest conflicts, found element by element.
pub fn edges(recipe: &Recipe) -> Vec<BTreeSet<usize>> {
    let mut edges: Vec<BTreeSet<_>> = recipe.steps.iter().map(|step| step.after.iter().copied().collect()).collect();
    let accesses: Vec<_> = recipe.steps.iter().map(|step| step.work.accesses()).collect();
    let elements = recipe.stores.iter().enumerate().flat_map(|(at, store)| (0..store.len).map(move |n| (at, n)));
    for (store, element) in elements {
        let (mut writer, mut readers) = (None, Vec::new());
        for (task, accesses) in accesses.iter().enumerate() {
            let touching = accesses.iter().filter(|(part, _)| part.store == store && part.range.contains(&element));
            match touching.map(|&(_, writes)| writes).max() {
                None => {}
                Some(false) => {
                    edges[task].extend(writer);
                    readers.push(task);
                }
                Some(true) if readers.is_empty() => edges[task].extend(writer.replace(task)),
                Some(true) => {
                    edges[task].extend(readers.drain(..));
                    writer = Some(task);
                }
            }
        }
    }
    edges
}

fn feeds(recipe: &Recipe) -> Vec<BTreeSet<usize>> {
    let mut feeds: Vec<BTreeSet<usize>> = Vec::new();
    for earlier in edges(recipe) {
        let spins = earlier.into_iter().flat_map(|task| match recipe.steps[task].work {
            Work::Spin { .. } => BTreeSet::from([task]),
            Work::Join => feeds[task].clone(),
            _ => BTreeSet::new(),
        });
        feeds.push(spins.collect());
    }
    feeds
}
