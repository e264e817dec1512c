//! The model on the CPU, for the twins and for checking.

use crate::WIDTH;
use crate::common::dot;

pub fn embed(table: &[f32], token: u32) -> &[f32] {
    &table[token as usize * WIDTH..][..WIDTH]
}

pub fn score(query: &[f32], keys: &[f32]) -> Vec<f32> {
    keys.chunks(WIDTH).map(|key| (dot(query, key) / WIDTH as f32).exp()).collect()
}

pub fn attend(scores: &[f32], values: &[f32], x: &mut [f32]) {
    let total: f32 = scores.iter().sum();
    for (score, value) in scores.iter().zip(values.chunks(WIDTH)) {
        x.iter_mut().zip(value).for_each(|(x, value)| *x += score * value / total);
    }
}

/// The logits that follow each of `tokens`.
pub fn logits([table, to_query, to_key, to_value]: &[Vec<f32>; 4], tokens: &[u32]) -> Vec<f32> {
    let times = |matrix: &[f32], x: &[f32]| Vec::from_iter(matrix.chunks(WIDTH).map(|row| dot(row, x)));
    let (mut keys, mut values, mut logits) = (Vec::new(), Vec::new(), Vec::new());
    for &token in tokens {
        let mut x = embed(table, token).to_vec();
        keys.extend(times(to_key, &x));
        values.extend(times(to_value, &x));
        attend(&score(&times(to_query, &x), &keys), &values, &mut x);
        logits.extend(times(table, &x));
    }
    logits
}

/// Draws a token with probability proportional to `exp(logit / TEMPERATURE)`, by adding Gumbel noise.
pub fn sample(logits: &[f32], rng: &mut fastrand::Rng) -> u32 {
    const TEMPERATURE: f32 = 10.0;
    let noisy = logits.iter().map(|logit| logit / TEMPERATURE - (-rng.f32().ln()).ln());
    (0..).zip(noisy).max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(token, _)| token)
}
