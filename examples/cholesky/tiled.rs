//! The DAG: the sequential algorithm, with a task for each call and a range for each tile.

use std::sync::Arc;

use cudag::{Buffer, Dag, StreamState};
use cudarc::cublas::sys::cublasDiagType_t::CUBLAS_DIAG_NON_UNIT as NON_UNIT;
use cudarc::cublas::sys::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as LOWER;
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N as N, CUBLAS_OP_T as T};
use cudarc::cublas::sys::cublasSideMode_t::CUBLAS_SIDE_RIGHT as RIGHT;
use cudarc::cublas::sys::{cublasDgemm_v2, cublasDsyrk_v2, cublasDtrsm_v2};
use cudarc::cusolver::DnHandle;
use cudarc::cusolver::sys::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as SOLVER_LOWER;
use cudarc::cusolver::sys::{cusolverDnDpotrf, cusolverDnDpotrf_bufferSize};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};

use crate::common::Result;
use crate::common::gpu::Blas;

/// A cuSOLVER handle for one stream, with room to factor one tile.
struct Solver {
    handle: DnHandle,
    workspace: CudaSlice<f64>,
    status: CudaSlice<i32>,
}

impl Solver {
    fn new(stream: &Arc<CudaStream>, b: i32) -> Result<Self> {
        let (handle, mut len) = (DnHandle::new(stream.clone())?, 0);
        // SAFETY: the query does not touch the matrix.
        unsafe { cusolverDnDpotrf_bufferSize(handle.cu(), SOLVER_LOWER, b, std::ptr::null_mut(), b, &mut len) }
            .result()?;
        Ok(Self { handle, workspace: stream.alloc_zeros(len.max(1) as usize)?, status: stream.alloc_zeros(1)? })
    }
}

/// Overwrites the lower triangle of the returned buffer, which is tile-major, with its Cholesky factor.
pub fn factorization(n: usize, size: usize) -> (Dag, Buffer<f64>) {
    let mut dag = Dag::new();
    let (matrix, tiles, b) = (dag.buffer::<f64>("matrix", n * n), n / size, size as i32);
    let tile = |row, column| matrix.range((column * tiles + row) * size * size..).range(..size * size);
    let (blas, solver) = (StreamState::new(Blas::new), StreamState::new(move |stream| Solver::new(stream, b)));

    // SAFETY: each call is on its state's stream, and touches only its state and the `b` by `b` tiles that it declares.
    unsafe {
        for k in 0..tiles {
            let pivot = tile(k, k);
            let task = dag.task(format!("potrf_{k}")).accesses([pivot.update()]).repeatable();
            task.library_with(&solver, move |call, Solver { handle, workspace, status }| {
                let (a, len) = (call.write(pivot)?.as_ptr(), workspace.len() as i32);
                let (work, status) = (workspace.device_ptr(call.stream()).0, status.device_ptr(call.stream()).0);
                Ok(cusolverDnDpotrf(handle.cu(), SOLVER_LOWER, b, a, b, work as _, len, status as _).result()?)
            });
            for i in k + 1..tiles {
                let below = tile(i, k);
                let task = dag.task(format!("trsm_{i}_{k}")).accesses([pivot.read(), below.update()]).repeatable();
                task.library_with(&blas, move |call, Blas { blas, .. }| {
                    let (l, x) = (call.read(pivot)?.as_ptr(), call.write(below)?.as_ptr());
                    Ok(cublasDtrsm_v2(*blas.handle(), RIGHT, LOWER, T, NON_UNIT, b, b, &1.0, l, b, x, b).result()?)
                });
            }
            for (i, j) in (k + 1..tiles).flat_map(|j| (j..tiles).map(move |i| (i, j))) {
                let (left, right, target) = (tile(i, k), tile(j, k), tile(i, j));
                let task = dag.task(format!("{}_{i}_{j}_{k}", if i == j { "syrk" } else { "gemm" })).repeatable();
                task.accesses([left.read(), right.read(), target.update()]).library_with(&blas, move |call, state| {
                    let (handle, c) = (*state.blas.handle(), call.write(target)?.as_ptr());
                    let (x, y) = (call.read(left)?.as_ptr(), call.read(right)?.as_ptr());
                    let status = if i == j {
                        cublasDsyrk_v2(handle, LOWER, N, b, b, &-1.0, x, b, &1.0, c, b)
                    } else {
                        cublasDgemm_v2(handle, N, T, b, b, b, &-1.0, x, b, y, b, &1.0, c, b)
                    };
                    Ok(status.result()?)
                });
            }
        }
    }
    (dag, matrix)
}
