//! Plain cudarc: a context, kernels, and a cuBLAS handle that can be captured.

use std::sync::Arc;

use cudag::{BoxError, Runtime};
use cudarc::cublas::{CudaBlas, sys};
use cudarc::driver::{CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr};

pub fn context() -> Result<Arc<CudaContext>, BoxError> {
    // Without a driver cudarc panics, and cudag says what is missing.
    let _probe = Runtime::cuda().map_err(|error| format!("this needs a GPU: {error}"))?;
    Ok(CudaContext::new(0)?)
}

pub fn compile(context: &Arc<CudaContext>, code: &str, name: &str) -> Result<CudaFunction, BoxError> {
    Ok(context.load_module(cudarc::nvrtc::compile_ptx(code)?)?.load_function(name)?)
}

/// A cuBLAS handle for one stream. Without a workspace of its own, it would allocate inside a capture.
pub struct Blas {
    pub blas: CudaBlas,
    _workspace: CudaSlice<u8>,
}

impl Blas {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self, BoxError> {
        let (blas, workspace) = (CudaBlas::new(stream.clone())?, stream.alloc_zeros::<u8>(32 << 20)?);
        let address = workspace.device_ptr(stream).0;
        // SAFETY: the workspace is this long, and is dropped after the handle.
        unsafe { sys::cublasSetWorkspace_v2(*blas.handle(), address as _, workspace.len()).result()? };
        Ok(Self { blas, _workspace: workspace })
    }
}
