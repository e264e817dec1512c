//! The DAGs that are measured, in a form that every system can be given.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use cudag::{BoxError, Dag, Format, Pattern};

#[derive(serde::Deserialize)]
struct File {
    tasks: Vec<FileTask>,
}

#[derive(serde::Deserialize)]
struct FileTask {
    name: String,
    #[serde(default)]
    after: Vec<String>,
    spin: Spin,
}

#[derive(Clone, Copy, serde::Deserialize)]
pub struct Spin {
    pub us: f64,
    pub blocks: Option<u32>,
    #[serde(default)]
    pub exclusive: bool,
}

pub struct Task {
    pub spin: Spin,
    /// Earlier tasks, sorted.
    pub after: Vec<u32>,
    /// The same, less those that others imply.
    pub nearest: Vec<u32>,
}

/// A DAG of spins, declared in an order that its edges allow.
pub struct Workload {
    pub name: String,
    /// How many streams the hand-written loop gets.
    pub width: usize,
    pub tasks: Vec<Task>,
    json: String,
}

impl Workload {
    pub fn generated(pattern: Pattern, width: usize, steps: usize, us: f64) -> Result<Self, BoxError> {
        let dag = pattern.build(width, steps, us)?;
        Self::new(format!("{}, {us} µs", dag.name().unwrap_or_default()), width, &dag)
    }

    pub fn open(path: &Path) -> Result<Self, BoxError> {
        Self::new(path.file_stem().unwrap_or_default().to_string_lossy().into(), 16, &Dag::open(path)?)
    }

    fn new(name: String, width: usize, dag: &Dag) -> Result<Self, BoxError> {
        let json = dag.to_text(Format::Json)?;
        let (mut index, mut tasks, mut ancestors) = (HashMap::new(), Vec::new(), Vec::<BTreeSet<u32>>::new());
        for task in serde_json::from_str::<File>(&json)?.tasks {
            let after: Option<BTreeSet<u32>> = task.after.iter().map(|name| index.get(name).copied()).collect();
            let after = after.ok_or_else(|| format!("{name}: `{}` comes before a task that it follows", task.name))?;
            let implied: BTreeSet<_> = after.iter().flat_map(|&at| &ancestors[at as usize]).copied().collect();
            index.insert(task.name, tasks.len() as u32);
            let nearest = after.difference(&implied).copied().collect();
            ancestors.push(&after | &implied);
            tasks.push(Task { spin: task.spin, after: after.into_iter().collect(), nearest });
        }
        Ok(Self { name, width, tasks, json })
    }

    pub fn dag(&self) -> Result<Dag, BoxError> {
        Ok(Dag::parse(&self.json, Format::Json)?)
    }

    /// The checksum after `runs` runs, from the definition of `spin`.
    pub fn expected(&self, runs: u64) -> u64 {
        fn mix(z: u64) -> u64 {
            let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            z ^ z >> 31
        }
        let mut values: Vec<u64> = Vec::new();
        for task in &self.tasks {
            let own = mix((runs - 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(values.len() as u64 + 1));
            values.push(mix(task.after.iter().fold(own, |sum, &at| sum.wrapping_add(values[at as usize]))));
        }
        checksum(&values)
    }
}

pub fn checksum(values: &[u64]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytemuck::cast_slice(values))
}
