//! Two sequences decoded by one small attention layer: shared weights, a growing KV cache each, and sampling on the
//! host. Every step is queued at once, and the graphs are never captured again.
//!
//! `cargo run --example decode [-- --gpu | --sim]`

#[path = "../common/mod.rs"]
mod common;
mod cpu;

use std::sync::Arc;

use common::Result;
use cudag::{Buffer, BufferSpec, Dag, Gemm, Init, Launch, Memory, Mode, Param, Source};

const WIDTH: usize = 32;
const VOCABULARY: usize = 100;
const STEPS: usize = 40;

/// The embedding table, and the projections to queries, keys and values.
type Weights = [Arc<Memory<f32>>; 4];

/// What the program sets and reads. The buffers hold every step so far.
struct Sequence {
    length: Param<u32>,
    tokens: Buffer<u32>,
    history: Buffer<f32>,
}

/// Declares the layer, from a token on the device to the logits.
fn layer(dag: &mut Dag, weights: Weights, length: Param<u32>, token: Buffer<u32>) -> Buffer<f32> {
    let [table, to_query, to_key, to_value] = weights;
    let (table, x) = (dag.adopt("table", table), dag.temp::<f32>("x", WIDTH));
    let source = Source::cuda(include_str!("kernels.cu")).option(format!("-DWIDTH={WIDTH}"));
    let [embed, append, score, attend] =
        ["embed", "append", "score", "attend"].map(|name| dag.kernel(name, source.clone()));
    let one_block = Launch::new(1, WIDTH);
    let times = |dag: &mut Dag, name: &str, matrix: Buffer<f32>| {
        let result = dag.temp::<f32>(name, matrix.len() / WIDTH);
        dag.task(name).gemm(matrix, x, result, Gemm::new(result.len(), 1, WIDTH));
        result
    };

    // SAFETY: the token is within the table, `length` is from 1 to `STEPS`, and the kernels touch what they declare.
    unsafe {
        dag.task("embed").launch(embed, one_block, (table.read(), token.read(), x.write())).twin(move |host| {
            host.write(x)?.copy_from_slice(cpu::embed(host.read(table)?, host.read(token)?[0]));
            Ok(())
        });
        let [query, key, value] = [("query", to_query), ("key", to_key), ("value", to_value)].map(|(name, matrix)| {
            let matrix = dag.adopt(format!("to_{name}"), matrix);
            times(dag, name, matrix)
        });
        let [keys, values] = [("keys", key), ("values", value)].map(|(name, row)| {
            let cache = dag.buffer::<f32>(name, STEPS * WIDTH);
            dag.task(name).launch(append, one_block, (row.read(), cache.update(), length)).twin(move |host| {
                let end = host.param(length)? as usize * WIDTH;
                host.write(cache)?[end - WIDTH..end].copy_from_slice(host.read(row)?);
                Ok(())
            });
            cache
        });
        let scores = dag.temp::<f32>("scores", STEPS);
        let args = (query.read(), keys.read(), scores.produce(), length);
        dag.task("score").launch(score, Launch::over(length), args).twin(move |host| {
            let length = host.param(length)? as usize;
            let found = cpu::score(host.read(query)?, host.read(keys.range(..length * WIDTH))?);
            host.write(scores)?[..length].copy_from_slice(&found);
            Ok(())
        });
        dag.task("attend").launch(attend, one_block, (scores.read(), values.read(), x.update(), length)).twin(
            move |host| {
                cpu::attend(&host.read(scores)?[..host.param(length)? as usize], host.read(values)?, host.write(x)?);
                Ok(())
            },
        );
    }
    times(dag, "logits", table)
}

/// One step, which leaves the next one's token on the host.
fn step(weights: Weights, first: u32) -> (Dag, Sequence) {
    let mut dag = Dag::new();
    let length = dag.param("length", 1u32);
    let latest = dag.buffer_with::<u32>("latest", 1, BufferSpec::host().init(Init::value(first)));
    let (token, downloaded) = (dag.temp("token", 1), dag.buffer_with("downloaded", VOCABULARY, BufferSpec::host()));
    let (tokens, history) = (dag.output::<u32>("tokens", STEPS), dag.output::<f32>("history", STEPS * VOCABULARY));

    dag.task("upload").copy(latest, token);
    let logits = layer(&mut dag, weights, length, token);
    dag.task("download").copy(logits, downloaded);
    let mut rng = fastrand::Rng::with_seed(first.into());
    let accesses = [downloaded.read(), latest.update(), tokens.update(), history.update()];
    dag.task("sample").accesses(accesses).reads_param(length).host(move |host| {
        let (at, logits) = (host.param(length)? as usize - 1, host.read(downloaded)?);
        host.write(history)?[at * VOCABULARY..][..VOCABULARY].copy_from_slice(logits);
        host.write(tokens)?[at] = std::mem::replace(&mut host.write(latest)?[0], cpu::sample(logits, &mut rng));
        Ok(())
    });
    (dag, Sequence { length, tokens, history })
}

fn main() -> Result {
    let runtime = common::runtime()?;
    let model = [(1, VOCABULARY), (2, WIDTH), (3, WIDTH), (4, WIDTH)].map(|(seed, n)| common::random(seed, n * WIDTH));
    let upload = |at: usize| runtime.upload(&model[at]).map(Arc::new);
    let weights = [upload(0)?, upload(1)?, upload(2)?, upload(3)?];

    let mut decoders = Vec::new();
    for first in [7, 42] {
        let (dag, sequence) = step(weights.clone(), first);
        let exec = runtime.load(dag, Mode::Graph)?;
        decoders.push((exec.stats().captures, exec, sequence));
    }
    let mut runs = Vec::new();
    for length in 1..=STEPS as u32 {
        for (_, exec, sequence) in &mut decoders {
            exec.set(sequence.length, length)?;
            runs.push(exec.submit()?);
        }
    }
    runs.iter().try_for_each(cudag::Run::wait)?;

    for (captures, mut exec, sequence) in decoders {
        let tokens = exec.read(sequence.tokens)?;
        common::check("the logits", exec.host(sequence.history)?, &cpu::logits(&model, &tokens), 1e-2)?;
        assert_eq!(exec.stats().captures, captures, "a new length must only update nodes");
        println!("The logits of {STEPS} steps agree with the CPU; the tokens begin {:?}", &tokens[..8]);
    }
    Ok(())
}
