//! The systems under test, behind one interface, and how they are timed.

use std::ffi::{CString, c_char, c_void};
use std::path::Path;
use std::time::Instant;

use cudag::{BoxError, Executable};
use libloading::Library;

use crate::workload::{Workload, checksum};

pub trait System {
    /// Runs the DAG once, and gives the microseconds from submitting to having waited.
    fn run(&mut self) -> Result<f64, BoxError>;
    fn checksum(&mut self) -> Result<Option<u64>, BoxError>;
}

impl System for Executable {
    fn run(&mut self) -> Result<f64, BoxError> {
        let start = Instant::now();
        self.submit()?.wait()?;
        Ok(start.elapsed().as_secs_f64() * 1e6)
    }

    fn checksum(&mut self) -> Result<Option<u64>, BoxError> {
        Ok(Executable::checksum(self)?)
    }
}

/// The median time of each system. They take turns, so that a drift in the machine falls on all of them, and each
/// turn ends with a check of the results.
pub fn race(workload: &Workload, systems: &mut [(String, Box<dyn System + '_>)]) -> Result<Vec<f64>, BoxError> {
    const TURNS: u64 = 3;
    const WARM_UP: u64 = 2;
    const TIMED: u64 = 7;
    let mut times = vec![Vec::new(); systems.len()];
    for turn in 1..=TURNS {
        for ((name, system), times) in systems.iter_mut().zip(&mut times) {
            for run in 0..WARM_UP + TIMED {
                let us = system.run()?;
                times.extend((run >= WARM_UP).then_some(us));
            }
            if system.checksum()? != Some(workload.expected(turn * (WARM_UP + TIMED))) {
                return Err(format!("{name} gave a wrong result on {}", workload.name).into());
            }
        }
    }
    Ok(times.into_iter().map(median).collect())
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// As in `peers.cu`.
#[repr(C)]
struct TaskSpec {
    us: f64,
    blocks: u32,
    exclusive: u32,
    inputs: *const u32,
    after: *const u32,
    input_count: usize,
    after_count: usize,
}

/// The library built from `peers.cu`.
pub struct Peers {
    new: unsafe extern "C" fn(*const c_char, *const TaskSpec, usize, usize) -> *mut c_void,
    run: unsafe extern "C" fn(*mut c_void) -> f64,
    values: unsafe extern "C" fn(*mut c_void, *mut u64),
    delete: unsafe extern "C" fn(*mut c_void),
}

impl Peers {
    pub fn open(path: &Path) -> Result<Self, BoxError> {
        // SAFETY: the library is this benchmark's own, these are its functions' types, and it is never closed.
        unsafe {
            let library =
                Library::new(path).map_err(|error| format!("{error}; .ci/gpu-pack builds {}", path.display()))?;
            let library = Box::leak(Box::new(library));
            let (new, run) = (*library.get("peer_new")?, *library.get("peer_run")?);
            Ok(Self { new, run, values: *library.get("peer_values")?, delete: *library.get("peer_delete")? })
        }
    }

    /// With `reduced`, the system is given only the edges that others do not imply.
    pub fn load(&self, system: &str, workload: &Workload, reduced: bool) -> Result<Peer<'_>, BoxError> {
        let specs = workload.tasks.iter().map(|task| {
            let after = if reduced { &task.nearest } else { &task.after };
            TaskSpec {
                us: task.spin.us,
                blocks: task.spin.blocks.unwrap_or(1),
                exclusive: task.spin.exclusive.into(),
                inputs: task.after.as_ptr(),
                after: after.as_ptr(),
                input_count: task.after.len(),
                after_count: after.len(),
            }
        });
        let (specs, name) = (specs.collect::<Vec<_>>(), CString::new(system)?);
        // SAFETY: the library copies what the pointers show before it returns.
        let handle = unsafe { (self.new)(name.as_ptr(), specs.as_ptr(), specs.len(), workload.width) };
        if handle.is_null() {
            return Err(format!("there is no system `{system}`").into());
        }
        Ok(Peer { library: self, handle, tasks: specs.len() })
    }
}

pub struct Peer<'a> {
    library: &'a Peers,
    handle: *mut c_void,
    tasks: usize,
}

impl System for Peer<'_> {
    fn run(&mut self) -> Result<f64, BoxError> {
        // SAFETY: the handle is live.
        Ok(unsafe { (self.library.run)(self.handle) })
    }

    fn checksum(&mut self) -> Result<Option<u64>, BoxError> {
        let mut values = vec![0; self.tasks];
        // SAFETY: the handle is live, and there is room for a value for each task.
        unsafe { (self.library.values)(self.handle, values.as_mut_ptr()) };
        Ok(Some(checksum(&values)))
    }
}

impl Drop for Peer<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.library.delete)(self.handle) }
    }
}
