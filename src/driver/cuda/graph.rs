//! The driver's own captures, and instantiated graphs, behind the driver interface.

use std::cell::OnceCell;
use std::ops::Range;

use super::capture_lock::CaptureLock;
use super::draft::{self, ALLOCATION_NODE, GpuDraft, KERNEL_NODE};
use super::module::GpuFunction;
use super::stream::GpuStream;
use crate::base::Result;
use crate::driver::ffi::ContextGuard;
use crate::driver::ffi::api::*;
use crate::driver::primitives::{self, CaptureMode, GraphExec, StreamExt};
use crate::driver::{Capture, CopyCall, Draft, Form, Graph, KernelCall, Node, Stream, downcast};

pub(super) struct DriverCapture<'a> {
    capture: primitives::Capture<'a>,
    head: &'a GpuStream,
    _lock: CaptureLock,
}

impl<'a> DriverCapture<'a> {
    pub fn begin(head: &'a GpuStream) -> Result<Self> {
        let lock = CaptureLock::new([head.stream.context().ordinal() as u32]);
        Ok(Self { capture: head.stream.capture(CaptureMode::ThreadLocal)?, head, _lock: lock })
    }
}

impl Capture for DriverCapture<'_> {
    fn nodes(&self) -> Result<usize> {
        self.head.count_nodes()
    }

    fn finish(self: Box<Self>, priorities: Option<&[(Range<usize>, u8)]>) -> Result<Box<dyn Graph>> {
        let Self { capture, head, _lock } = *self;
        let graph = capture.finish()?;
        let _current = ContextGuard::enter(head.stream.context())?;
        // SAFETY: it is asked only of `graph`'s nodes.
        let kind = |node| unsafe { draft::kind(node) };
        let (nodes, mut allocating_nodes) = (graph.nodes()?, 0);
        for &node in &nodes {
            allocating_nodes += usize::from(kind(node)? == ALLOCATION_NODE);
        }
        for (range, level) in priorities.unwrap_or_default() {
            for &node in nodes.get(range.clone()).unwrap_or_default() {
                if kind(node)? == KERNEL_NODE {
                    // SAFETY: the pointer is to a temporary, and the node is `graph`'s.
                    unsafe {
                        cu!(cuGraphKernelNodeSetAttribute(node, PRIORITY_ATTRIBUTE, &head.priority(*level).into()))?
                    };
                }
            }
        }
        // SAFETY: whoever issued the captured work vouched for it at each launch.
        Ok(Box::new(unsafe { GpuGraph::new(graph, head, priorities.is_some(), allocating_nodes)? }))
    }

    fn draft(self: Box<Self>) -> Result<Box<dyn Draft>> {
        let Self { capture, _lock, .. } = *self;
        Ok(Box::new(GpuDraft::new(capture.finish()?)?))
    }
}

pub(super) struct GpuGraph {
    pub exec: GraphExec,
    /// In the order that they were made; listed when first needed.
    nodes: OnceCell<Vec<Raw>>,
    allocating_nodes: usize,
}

impl GpuGraph {
    /// Instantiates `graph`. Only with `ranked` do its kernels' priorities count.
    ///
    /// Its first launch uploads it. After `cuGraphUpload` on a time-sliced GPU, driver 580 hangs or faults in a wide
    /// graph's first launch, even if the upload's stream has been synchronized.
    ///
    /// # Safety
    ///
    /// As for [`primitives::Graph::instantiate`].
    pub unsafe fn new(
        graph: primitives::Graph,
        head: &GpuStream,
        ranked: bool,
        allocating_nodes: usize,
    ) -> Result<Self> {
        const USE_NODE_PRIORITY: u64 = 8;
        let _current = ContextGuard::enter(head.stream.context())?;
        if allocating_nodes == 0 {
            super::implied::remove(&graph)?;
        }
        // SAFETY: as the caller promises.
        let exec = unsafe { graph.instantiate_with(if ranked { USE_NODE_PRIORITY } else { 0 })? };
        Ok(Self { exec, nodes: OnceCell::new(), allocating_nodes })
    }

    fn nodes(&self, range: Range<usize>) -> Option<&[Raw]> {
        self.nodes.get_or_init(|| self.exec.graph.nodes().unwrap_or_default()).get(range)
    }
}

impl Graph for GpuGraph {
    fn launch(&mut self, stream: &dyn Stream) -> Result<()> {
        self.exec.launch(&downcast::<GpuStream>(stream)?.stream)
    }

    fn allocating_nodes(&self) -> usize {
        self.allocating_nodes
    }

    unsafe fn set_kernel(&mut self, node: Node, call: &KernelCall) -> Result<()> {
        let kernel = downcast::<GpuFunction>(&*call.function)?;
        let _current = kernel.enter()?;
        let update = kernel.node(call);
        // SAFETY: the caller vouches for the launch, and `exec` keeps the node's graph alive.
        unsafe { cu!(cuGraphExecKernelNodeSetParams_v2(self.exec.raw, node.0, &update)) }
    }

    unsafe fn set_copy(&mut self, node: Node, stream: &dyn Stream, call: &CopyCall) -> Result<()> {
        let context = downcast::<GpuStream>(stream)?.stream.context();
        let (_current, mut copy) = (ContextGuard::enter(context)?, Copy3d::default());
        // SAFETY: the pointer is to a local, and `exec` keeps the node's graph alive.
        unsafe { cu!(cuGraphMemcpyNodeGetParams(node.0, &mut copy))? };
        // An update may not change the kinds of memory, so they stay as the capture found them.
        for (side, address) in [(&mut copy.from, call.from), (&mut copy.to, call.to)] {
            let (host, device) = if side.memory_type == HOST_MEMORY { (address, 0) } else { (0, address) };
            *side = Side3d { memory_type: side.memory_type, host, device, ..Side3d::default() };
        }
        copy.bytes = call.bytes;
        // SAFETY: the caller vouches for the ranges.
        unsafe { cu!(cuGraphExecMemcpyNodeSetParams(self.exec.raw, node.0, &copy, context.cu_ctx() as Raw)) }
    }

    fn set_enabled(&mut self, node: Node, enabled: bool) -> Result<()> {
        let _current = self.exec.enter()?;
        // SAFETY: `exec` keeps the node's graph alive.
        unsafe { cu!(cuGraphNodeSetEnabled(self.exec.raw, node.0, enabled.into())) }
    }

    fn form(&self, nodes: Range<usize>) -> Option<Form> {
        let _current = self.exec.enter().ok()?;
        // SAFETY: `exec` keeps the nodes' graph alive.
        unsafe { draft::form(self.nodes(nodes)?) }
    }

    unsafe fn set_nodes(&mut self, first: usize, draft: &dyn Draft, nodes: Range<usize>) -> Result<()> {
        let ours = self.nodes(first..first + nodes.len()).expect("nodes that have a form are the graph's");
        // SAFETY: as the caller promises, and `exec` keeps the nodes' graph alive.
        unsafe { downcast::<GpuDraft>(draft)?.give_work(nodes, self.exec.raw, ours) }
    }
}
