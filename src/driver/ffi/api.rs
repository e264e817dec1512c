//! The driver's functions and structures, as in `cuda.h`.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use super::library::{self, Status, function_table};
use crate::base::{DriverError, Error, ErrorKind, Result};

/// Any of the driver's opaque pointers. It is an integer so that it can cross threads, as the driver allows.
pub(crate) type Raw = usize;

/// 12.0, as `cuDriverGetVersion` counts.
const OLDEST_VERSION: i32 = 12_000;

function_table!(Api {
    fn cuInit(flags: u32);
    fn cuDriverGetVersion(version: *mut i32);
    fn cuGetErrorName(code: i32, name: *mut *const c_char);
    fn cuDeviceGetCount(count: *mut i32);
    fn cuDeviceGet(device: *mut i32, ordinal: i32);
    fn cuDeviceGetName(name: *mut u8, len: i32, device: i32);
    fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32);
    fn cuDeviceCanAccessPeer(can: *mut i32, device: i32, peer: i32);
    fn cuCtxEnablePeerAccess(peer: Raw, flags: u32);
    fn cuCtxCreate_v2(context: *mut Raw, flags: u32, device: i32);
    fn cuCtxPopCurrent_v2(context: *mut Raw);
    fn cuCtxGetCurrent(context: *mut Raw);
    fn cuCtxSetCurrent(context: Raw);
    fn cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32);
    fn cuDeviceGetDevResource(device: i32, resource: *mut Resource, kind: u32);
    fn cuDevSmResourceSplitByCount(parts: *mut Resource, count: *mut u32, all: *const Resource, rest: *mut Resource, flags: u32, least: u32);
    fn cuDevResourceGenerateDesc(description: *mut Raw, resources: *const Resource, count: u32);
    fn cuGreenCtxCreate(green: *mut Raw, description: Raw, device: i32, flags: u32);
    fn cuGreenCtxDestroy(green: Raw);
    fn cuCtxFromGreenCtx(context: *mut Raw, green: Raw);
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemAlloc_v2(address: *mut usize, bytes: usize);
    fn cuMemFree_v2(address: usize);
    fn cuMemHostAlloc(address: *mut usize, bytes: usize, flags: u32);
    fn cuMemFreeHost(address: usize);
    fn cuMemsetD8Async(address: usize, value: u8, bytes: usize, stream: Raw);
    fn cuMemcpyAsync(to: usize, from: usize, bytes: usize, stream: Raw);
    fn cuMemcpy2DAsync_v2(copy: *const Copy2d, stream: Raw);
    fn cuModuleLoadDataEx(module: *mut Raw, image: *const c_void, count: u32, options: *const u32, values: *mut usize);
    fn cuModuleUnload(module: Raw);
    fn cuModuleGetFunction(function: *mut Raw, module: Raw, name: *const c_char);
    fn cuModuleGetGlobal_v2(address: *mut usize, bytes: *mut usize, module: Raw, name: *const c_char);
    fn cuFuncLoad(function: Raw);
    fn cuFuncGetAttribute(value: *mut i32, attribute: u32, function: Raw);
    fn cuFuncSetAttribute(function: Raw, attribute: u32, value: i32);
    fn cuFuncGetParamInfo(function: Raw, index: usize, offset: *mut usize, size: *mut usize);
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut i32, function: Raw, threads: i32, shared_bytes: usize);
    fn cuOccupancyMaxActiveClusters(clusters: *mut i32, function: Raw, config: *const LaunchConfig);
    fn cuTensorMapEncodeTiled(map: *mut EncodedTensorMap, ty: u32, rank: u32, address: usize, sizes: *const u64, strides: *const u64, tile: *const u32, steps: *const u32, interleave: u32, swizzle: u32, l2_promotion: u32, fill: u32);
    fn cuLaunchKernelEx(config: *const LaunchConfig, function: Raw, params: *mut *mut c_void, extra: *mut *mut c_void);
    fn cuStreamQuery(stream: Raw);
    fn cuStreamSynchronize(stream: Raw);
    fn cuStreamGetPriority(stream: Raw, priority: *mut i32);
    fn cuStreamWaitEvent(stream: Raw, event: Raw, flags: u32);
    fn cuStreamBeginCapture_v2(stream: Raw, mode: u32);
    fn cuStreamBeginCaptureToGraph(stream: Raw, graph: Raw, after: *const Raw, edges: *const EdgeData, count: usize, mode: u32);
    fn cuStreamUpdateCaptureDependencies(stream: Raw, nodes: *const Raw, count: usize, flags: u32);
    fn cuStreamEndCapture(stream: Raw, graph: *mut Raw);
    fn cuStreamGetCaptureInfo_v2(stream: Raw, status: *mut u32, id: *mut u64, graph: *mut Raw, last: *mut *const Raw, count: *mut usize);
    fn cuStreamGetCaptureInfo_v3(stream: Raw, status: *mut u32, id: *mut u64, graph: *mut Raw, last: *mut *const Raw, edges: *mut *const u64, count: *mut usize);
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32);
    fn cuEventCreate(event: *mut Raw, flags: u32);
    fn cuEventDestroy_v2(event: Raw);
    fn cuEventRecordWithFlags(event: Raw, stream: Raw, flags: u32);
    fn cuEventQuery(event: Raw);
    fn cuEventSynchronize(event: Raw);
    fn cuEventElapsedTime(ms: *mut f32, start: Raw, end: Raw);
    fn cuIpcGetEventHandle(handle: *mut IpcHandle, event: Raw);
    fn cuIpcOpenEventHandle(event: *mut Raw, handle: IpcHandle);
    fn cuGraphClone(clone: *mut Raw, graph: Raw);
    fn cuGraphCreate(graph: *mut Raw, flags: u32);
    fn cuGraphAddKernelNode_v2(node: *mut Raw, graph: Raw, after: *const Raw, count: usize, kernel: *const KernelNode);
    fn cuGraphAddMemcpyNode(node: *mut Raw, graph: Raw, after: *const Raw, count: usize, copy: *const Copy3d, context: Raw);
    fn cuGraphAddChildGraphNode(node: *mut Raw, graph: Raw, after: *const Raw, count: usize, child: Raw);
    fn cuGraphAddEventRecordNode(node: *mut Raw, graph: Raw, after: *const Raw, count: usize, event: Raw);
    fn cuGraphAddEventWaitNode(node: *mut Raw, graph: Raw, after: *const Raw, count: usize, event: Raw);
    fn cuGraphAddDependencies_v2(graph: Raw, from: *const Raw, to: *const Raw, edges: *const EdgeData, count: usize);
    fn cuGraphRemoveDependencies_v2(graph: Raw, from: *const Raw, to: *const Raw, edges: *const EdgeData, count: usize);
    fn cuGraphGetEdges_v2(graph: Raw, from: *mut Raw, to: *mut Raw, edges: *mut EdgeData, count: *mut usize);
    fn cuGraphAddNode(node: *mut Raw, graph: Raw, after: *const Raw, count: usize, params: *mut c_void);
    fn cuGraphConditionalHandleCreate(handle: *mut u64, graph: Raw, context: Raw, default: u32, flags: u32);
    fn cuGraphDestroy(graph: Raw);
    fn cuGraphGetNodes(graph: Raw, nodes: *mut Raw, count: *mut usize);
    fn cuGraphNodeGetType(node: Raw, kind: *mut u32);
    fn cuGraphNodeGetDependencies(node: Raw, from: *mut Raw, count: *mut usize);
    fn cuGraphNodeGetDependencies_v2(node: Raw, from: *mut Raw, edges: *mut EdgeData, count: *mut usize);
    fn cuGraphKernelNodeGetParams_v2(node: Raw, kernel: *mut KernelNode);
    fn cuGraphKernelNodeGetAttribute(node: Raw, attribute: u32, value: *mut AttributeValue);
    fn cuGraphKernelNodeSetAttribute(node: Raw, attribute: u32, value: *const AttributeValue);
    fn cuGraphMemcpyNodeGetParams(node: Raw, copy: *mut Copy3d);
    fn cuGraphMemsetNodeGetParams(node: Raw, memset: *mut MemsetNode);
    fn cuGraphInstantiateWithFlags(exec: *mut Raw, graph: Raw, flags: u64);
    fn cuGraphExecDestroy(exec: Raw);
    fn cuGraphLaunch(exec: Raw, stream: Raw);
    fn cuGraphExecKernelNodeSetParams_v2(exec: Raw, node: Raw, kernel: *const KernelNode);
    fn cuGraphExecMemcpyNodeSetParams(exec: Raw, node: Raw, copy: *const Copy3d, context: Raw);
    fn cuGraphExecMemsetNodeSetParams(exec: Raw, node: Raw, memset: *const MemsetNode, context: Raw);
    fn cuGraphNodeSetEnabled(exec: Raw, node: Raw, enabled: u32);
});

/// What cudarc calls on our behalf, and would panic without.
const CUDARC_NEEDS: [&str; 10] = [
    "cuDeviceGet",
    "cuDeviceGetAttribute",
    "cuDevicePrimaryCtxRetain",
    "cuDevicePrimaryCtxRelease_v2",
    "cuCtxGetCurrent",
    "cuCtxSetCurrent",
    "cuCtxDestroy_v2",
    "cuStreamCreate",
    "cuStreamDestroy_v2",
    "cuGetErrorString",
];

static API: OnceLock<Result<Api>> = OnceLock::new();

/// The driver, loaded and initialized.
#[inline]
pub(crate) fn api() -> Result<&'static Api> {
    API.get_or_init(load).as_ref().map_err(Error::clone)
}

/// The driver, if something has loaded it already.
pub(crate) fn loaded_api() -> Option<&'static Api> {
    API.get()?.as_ref().ok()
}

fn load() -> Result<Api> {
    let api = Api::new(library::open_driver()?);
    let unusable = |call, code| api.error(call, code).with_kind(ErrorKind::Unavailable).at("there is no usable GPU");
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { api.cuDriverGetVersion(&mut version) }.or(unusable)?;
    if version < OLDEST_VERSION {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(Error::unavailable(format!("the driver is for CUDA {major}.{minor}; 12.0 or later is needed")));
    }
    // SAFETY: the symbol is only looked up.
    if let Some(call) = CUDARC_NEEDS.into_iter().find(|call| unsafe { api.library.get::<*const ()>(*call) }.is_err()) {
        Status { call, code: None }.or(unusable)?;
    }
    // SAFETY: 0 is the only flag.
    unsafe { api.cuInit(0) }.or(unusable)?;
    Ok(api)
}

impl Api {
    /// The newest CUDA that the driver supports: 12,040 for 12.4.
    pub fn version(&self) -> u32 {
        let mut version = 0;
        // SAFETY: the pointer is to a local. The call worked when the driver was loaded.
        let _ = unsafe { self.cuDriverGetVersion(&mut version) };
        version as u32
    }

    #[cold]
    pub fn error(&self, call: &'static str, code: i32) -> Error {
        let mut text = std::ptr::null();
        // SAFETY: on success, `text` is a static string.
        let name = unsafe { (self.cuGetErrorName(code, &mut text).code == Some(0)).then(|| CStr::from_ptr(text)) };
        let name = name.map_or_else(|| "an unknown status".into(), |name| name.to_string_lossy().into_owned());
        let kind = match code {
            2 => ErrorKind::OutOfMemory,
            // These lose the context: uncorrectable ECC, a contained fault, an illegal address, a launch timeout, an
            // assert, a hardware stack error up to a launch failure, a tensor memory leak, the end of an MPS client,
            // and a fault in an external device.
            214 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911 => ErrorKind::Fault,
            _ => ErrorKind::Driver,
        };
        Error::from_driver(kind, DriverError { call, code, name })
    }

    /// Turns a query's status into ready, not ready, or an error.
    #[inline]
    pub fn readiness(&self, status: Status) -> Result<bool> {
        const NOT_READY: i32 = 600;
        if status.code == Some(NOT_READY) {
            return Ok(false);
        }
        status.or(|call, code| self.error(call, code)).map(|()| true)
    }
}

/// Calls a driver function, inside the caller's `unsafe` block, and gives a `Result<()>`.
macro_rules! cu {
    ($name:ident($($arg:expr),* $(,)?)) => {
        match $crate::driver::ffi::api::api() {
            Ok(api) => api.$name($($arg),*).or(|call, code| api.error(call, code)),
            Err(error) => Err(error),
        }
    };
}
pub(crate) use cu;

/// `CUlaunchAttributeValue`, of which only the first three `int`s are used.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct AttributeValue(pub [i32; 16]);

impl From<i32> for AttributeValue {
    fn from(value: i32) -> Self {
        Self(std::array::from_fn(|at| if at == 0 { value } else { 0 }))
    }
}

impl From<[u32; 3]> for AttributeValue {
    fn from(sizes: [u32; 3]) -> Self {
        Self(std::array::from_fn(|at| sizes.get(at).map_or(0, |&size| size as i32)))
    }
}

pub(crate) const COOPERATIVE_ATTRIBUTE: u32 = 2;
pub(crate) const CLUSTER_ATTRIBUTE: u32 = 4;
pub(crate) const PROGRAMMATIC_ATTRIBUTE: u32 = 6;
pub(crate) const PRIORITY_ATTRIBUTE: u32 = 8;

/// `CUlaunchAttribute`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Attribute {
    pub id: u32,
    pub value: AttributeValue,
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Raw,
    pub attributes: *const Attribute,
    pub attribute_count: u32,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
pub(crate) struct KernelNode {
    pub function: Raw,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub params: *mut *mut c_void,
    pub extra: usize,
    /// Where `function` is null, a `CUkernel`.
    pub library_kernel: Raw,
    pub context: Raw,
}

/// `CUDA_MEMSET_NODE_PARAMS`, which is only passed on.
#[derive(Default)]
#[repr(C)]
pub(crate) struct MemsetNode([usize; 5]);

/// `CUgraphEdgeData`.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub(crate) struct EdgeData {
    pub from_port: u8,
    to_port: u8,
    pub kind: u8,
    reserved: [u8; 5],
}

impl EdgeData {
    /// The later kernel may start once the earlier one has triggered it.
    pub const PROGRAMMATIC: Self = Self { from_port: 1, to_port: 0, kind: 1, reserved: [0; 5] };
}

/// One side of `CUDA_MEMCPY2D`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Side2d {
    pub origin: [usize; 2],
    pub memory_type: u32,
    pub host: usize,
    pub device: usize,
    pub array: Raw,
    pub pitch: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(crate) struct Copy2d {
    pub from: Side2d,
    pub to: Side2d,
    pub bytes: usize,
    pub rows: usize,
}

/// One side of `CUDA_MEMCPY3D`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Side3d {
    /// x, y, z and level of detail.
    pub origin: [usize; 4],
    pub memory_type: u32,
    pub host: usize,
    pub device: usize,
    pub array: Raw,
    pub reserved: usize,
    pub pitch: usize,
    pub height: usize,
}

/// `CUDA_MEMCPY3D`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Copy3d {
    pub from: Side3d,
    pub to: Side3d,
    pub bytes: usize,
    pub rows: usize,
    pub depth: usize,
}

pub(crate) const HOST_MEMORY: u32 = 1;
pub(crate) const UNIFIED_MEMORY: u32 = 4;

/// `CUdevResource`, for SMs.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub(crate) struct Resource {
    header: [u32; 24],
    pub sms: u32,
    rest: [u32; 11],
}

/// `CUtensorMap`.
#[repr(C, align(128))]
pub(crate) struct EncodedTensorMap(pub [u8; 128]);

/// `CUipcEventHandle`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct IpcHandle(pub [u8; 64]);

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use cudarc::driver::sys;

    use super::*;

    /// Holds a structure of ours to the size of the generated one, and each field to the offset of its counterpart.
    macro_rules! same_layout {
        ($ours:ty, $theirs:ty, $($($field:ident).+ = $counterpart:ident),+) => {
            assert_eq!((size_of::<$ours>(), align_of::<$ours>()), (size_of::<$theirs>(), align_of::<$theirs>()));
            $(assert_eq!(offset_of!($ours, $($field).+), offset_of!($theirs, $counterpart), stringify!($counterpart));)+
        };
    }

    #[test]
    fn structures_have_the_layouts_of_the_generated_bindings() {
        same_layout! { Attribute, sys::CUlaunchAttribute, id = id, value = value }
        same_layout! {
            LaunchConfig, sys::CUlaunchConfig, grid = gridDimX, block = blockDimX, shared_bytes = sharedMemBytes,
            stream = hStream, attributes = attrs, attribute_count = numAttrs
        }
        same_layout! {
            KernelNode, sys::CUDA_KERNEL_NODE_PARAMS, function = func, grid = gridDimX, block = blockDimX,
            shared_bytes = sharedMemBytes, params = kernelParams, extra = extra, library_kernel = kern,
            context = ctx
        }
        same_layout! {
            Copy2d, sys::CUDA_MEMCPY2D, bytes = WidthInBytes, rows = Height,
            from.origin = srcXInBytes, from.memory_type = srcMemoryType, from.host = srcHost, from.device = srcDevice,
            from.array = srcArray, from.pitch = srcPitch,
            to.origin = dstXInBytes, to.memory_type = dstMemoryType, to.host = dstHost, to.device = dstDevice,
            to.array = dstArray, to.pitch = dstPitch
        }
        same_layout! {
            Copy3d, sys::CUDA_MEMCPY3D, bytes = WidthInBytes, rows = Height, depth = Depth,
            from.origin = srcXInBytes, from.memory_type = srcMemoryType, from.host = srcHost, from.device = srcDevice,
            from.array = srcArray, from.reserved = reserved0, from.pitch = srcPitch, from.height = srcHeight,
            to.origin = dstXInBytes, to.memory_type = dstMemoryType, to.host = dstHost, to.device = dstDevice,
            to.array = dstArray, to.reserved = reserved1, to.pitch = dstPitch, to.height = dstHeight
        }
        assert_eq!(size_of::<MemsetNode>(), size_of::<sys::CUDA_MEMSET_NODE_PARAMS>());
        assert_eq!(size_of::<IpcHandle>(), size_of::<sys::CUipcEventHandle>());
        // The bindings for CUDA before 12.4 lack the next two, so their numbers are from `cuda.h`.
        assert_eq!((size_of::<EdgeData>(), offset_of!(EdgeData, from_port), offset_of!(EdgeData, kind)), (8, 0, 2));
        assert_eq!((size_of::<Resource>(), offset_of!(Resource, sms)), (144, 96));
    }
}
