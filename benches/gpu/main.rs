//! cudag beside a hand-written loop, CUDASTF and Taskflow, in one process. `docs/performance.md` has the method.
//!
//! `.ci/gpu-pack` builds it and `.ci/gpu bench` runs it. It takes `--peers LIBRARY`, `--results FOLDER`, and
//! `--from results.json` to print an earlier run again. `BENCH_NETWORKS` names more graph files, as `PATH` does.

mod chart;
mod dags;
mod pipelines;
mod systems;
mod tables;
mod workload;

use std::path::PathBuf;

use cudag::{BoxError, Pattern, Runtime};
use dags::{Bench, Row};
use workload::Workload;

/// The first five are those that the headline figures are means over.
const SHAPES: [(Pattern, usize, usize); 9] = [
    (Pattern::Chains, 8, 32),
    (Pattern::Stencil, 16, 32),
    (Pattern::Butterfly, 8, 32),
    (Pattern::AllToAll, 8, 32),
    (Pattern::Random, 8, 32),
    (Pattern::Chains, 1, 256),
    (Pattern::Chains, 32, 16),
    (Pattern::Stencil, 4, 64),
    (Pattern::Random, 32, 16),
];

#[derive(serde::Serialize, serde::Deserialize)]
struct Results {
    device: String,
    /// With empty tasks, then with those of 5 and of 25 µs.
    shapes: Vec<Vec<Row>>,
    cholesky: Row,
    networks: Vec<Row>,
    shortest_task_us: Vec<(String, Option<f64>)>,
    host_tasks: pipelines::Figures,
    steps: pipelines::Figures,
    runs_in_flight: pipelines::Figures,
}

impl Results {
    fn measure(bench: &Bench) -> Result<Self, BoxError> {
        let shapes = |us| {
            SHAPES
                .into_iter()
                .map(move |(shape, width, steps)| bench.row(&Workload::generated(shape, width, steps, us)?))
        };
        let more = std::env::var_os("BENCH_NETWORKS").map(|paths| std::env::split_paths(&paths).collect::<Vec<_>>());
        let networks = more.into_iter().flatten().chain(["graphs/nasnetalarge.json".into()]);
        let untuned = dags::SYSTEMS.into_iter().filter(|&system| system != dags::TUNED);
        let shortest = untuned.map(|system| Ok((system.to_owned(), bench.shortest_efficient_task(system)?)));
        Ok(Self {
            device: bench.runtime.devices()?.remove(0).name,
            shapes: [0.0, 5.0, 25.0].into_iter().map(|us| shapes(us).collect()).collect::<Result<_, _>>()?,
            cholesky: bench.row(&Workload::generated(Pattern::Cholesky, 12, 1, 25.0)?)?,
            networks: networks.map(|path| bench.row(&Workload::open(&path)?)).collect::<Result<_, _>>()?,
            shortest_task_us: shortest.collect::<Result<_, BoxError>>()?,
            host_tasks: pipelines::host_tasks(bench)?,
            steps: pipelines::steps(&bench.runtime)?,
            runs_in_flight: pipelines::runs_in_flight(&bench.runtime)?,
        })
    }

    fn rows(&self) -> impl Iterator<Item = &Row> + Clone {
        self.shapes.iter().flatten().chain([&self.cholesky]).chain(&self.networks)
    }
}

fn main() -> Result<(), BoxError> {
    let option = |name: &str| std::env::args_os().skip_while(|arg| arg != name).nth(1).map(PathBuf::from);
    let results = match option("--from") {
        Some(earlier) => serde_json::from_slice(&std::fs::read(earlier)?)?,
        None => {
            let runtime = Runtime::cuda()?;
            let peers = systems::Peers::open(&option("--peers").unwrap_or("target/gpu/libpeers.so".into()))?;
            Results::measure(&Bench { runtime, peers })?
        }
    };
    let (folder, tables) = (option("--results").unwrap_or("target".into()), tables::markdown(&results)?);
    print!("{tables}");
    std::fs::write(folder.join("results.json"), serde_json::to_string_pretty(&results)?)?;
    std::fs::write(folder.join("performance.svg"), chart::svg(&results)?)?;
    Ok(())
}
