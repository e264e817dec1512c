//! What the examples share: the choice of driver, checks of results, and a little cudarc.
#![allow(dead_code, reason = "each example uses a part")]

pub mod gpu;

use cudag::{BoxError, ErrorKind, Mode, Runtime};

pub type Result<T = ()> = std::result::Result<T, BoxError>;

pub const MODES: [Mode; 3] = [Mode::Serial, Mode::Events, Mode::Graph];

pub fn has_flag(flag: &str) -> bool {
    std::env::args_os().any(|arg| arg == flag)
}

/// The GPU where there is one, and otherwise `sim`. `--gpu` and `--sim` insist on either.
pub fn runtime() -> Result<Runtime> {
    let why = match (!has_flag("--sim")).then(Runtime::cuda) {
        Some(Ok(runtime)) => return Ok(runtime),
        Some(Err(error)) if error.kind() != ErrorKind::Unavailable || has_flag("--gpu") => return Err(error.into()),
        Some(Err(error)) => error.to_string(),
        None => "--sim was given".into(),
    };
    println!("Using sim, where host twins stand in for kernels, because {why}.");
    Ok(Runtime::sim(0))
}

/// `len` numbers from -1 to 1.
pub fn random(seed: u64, len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 2.0 * rng.f32() - 1.0).collect()
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Fails, with the first difference, unless each element is within `tolerance` of the expected one.
pub fn check<T: Copy + Into<f64>>(what: &str, found: &[T], expected: &[T], tolerance: f64) -> Result {
    assert_eq!(found.len(), expected.len(), "{what}: the lengths differ");
    let pairs = found.iter().zip(expected).map(|(&found, &expected)| (found.into(), expected.into()));
    let mut wrong = pairs.enumerate().filter(|(_, (a, b)): &(_, (f64, f64))| a.is_nan() || (a - b).abs() > tolerance);
    let Some((at, (found, expected))) = wrong.next() else { return Ok(()) };
    Err(format!("{what}: element {at} is {found}, not {expected}, and {} more are wrong", wrong.count()).into())
}
