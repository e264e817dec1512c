//! A recipe as a [`Dag`].

use cudag::{Buffer, BufferSpec, Dag, Extent, Host, Init, Launch, Param, Source, Task};

use super::recipe::{BLOCK, PARAMS, Part, Recipe, Size, Stir, Work};
use super::reference;
use crate::support::Outcome;

pub struct Handles {
    pub buffers: Vec<Buffer<u32>>,
    pub params: [Param<u32>; PARAMS],
}

pub fn declare(recipe: &Recipe, params: [u32; PARAMS]) -> (Dag, Handles) {
    let mut dag = Dag::new();
    let contexts =
        Vec::from_iter(recipe.places.iter().zip(0..).map(|(place, n)| dag.context(format!("c{n}"), place.0)));
    let params = std::array::from_fn(|n| dag.param(format!("p{n}"), params[n]));
    let buffers = recipe.stores.iter().zip(0..).map(|(store, n)| {
        let spec = if store.on_host { BufferSpec::host() } else { BufferSpec::device() };
        let spec = if store.temp { spec.temp() } else { spec.init(Init::Random(n)) };
        let spec = store.role.into_iter().fold(spec, BufferSpec::role);
        let spec = store.context.into_iter().fold(spec, |spec, at| spec.context(contexts[at]));
        dag.buffer_with(format!("b{n}"), store.len, spec)
    });
    let handles = Handles { buffers: buffers.collect(), params };
    let source = Source::cuda(include_str!("stir.cu")).entry("stir");
    let kernels = [dag.kernel("plain", source.clone()), dag.kernel("early", source.programmatic())];

    let mut tasks = Vec::<Task>::new();
    for step in &recipe.steps {
        let task = dag.task(format!("t{}", tasks.len())).after(step.after.iter().map(|&at| tasks[at]));
        let task = step.context.into_iter().fold(task, |task, at| task.context(contexts[at]));
        let task = if step.uncapturable { task.uncapturable() } else { task };
        let task = match &step.work {
            Work::Join => task,
            Work::Spin { us, reads, updates } => task
                .spin(*us)
                .accesses(reads.iter().map(|part| handles.part(part).read()))
                .accesses(updates.iter().map(|part| handles.part(part).update())),
            Work::Fill(to, value) => task.fill(handles.part(to), *value),
            Work::Copy { from, to, len, pitch } => match (handles.part(from), handles.part(to), *len, *pitch) {
                (from, to, Size::Fixed(_), None) => task.copy(from, to),
                (from, to, len, None) => task.copy_len(from, to, handles.extent(len)),
                (from, to, len, Some(pitch)) => task.copy_rows(from, to, handles.extent(len), pitch),
            },
            Work::Kernel { stir, blocks, programmatic } => {
                let (kernel, launch) =
                    (kernels[usize::from(*programmatic)], Launch::new(handles.extent(*blocks), BLOCK));
                let [from, to] = handles.accesses(stir);
                let args = (from, to, stir.to.range.len() as u32, params[0], u32::from(stir.keep));
                // SAFETY: `stir` waits first, stays within the length that it is given, and reads `to` only to keep it.
                unsafe { task.launch(kernel, launch, args) }.twin(handles.on_host(stir, *blocks))
            }
            Work::Host(stir) => {
                let all = Size::Fixed(stir.to.range.len());
                task.accesses(handles.accesses(stir))
                    .reads_param(params[0])
                    .repeatable()
                    .host(handles.on_host(stir, all))
            }
        };
        tasks.push(task.id());
    }
    (dag, handles)
}

impl Handles {
    fn part(&self, part: &Part) -> Buffer<u32> {
        self.buffers[part.store].range(part.range.clone())
    }

    fn extent(&self, size: Size) -> Extent {
        match size {
            Size::Fixed(size) => size.into(),
            Size::Param(at) => self.params[at].into(),
        }
    }

    fn accesses(&self, stir: &Stir) -> [cudag::Access; 2] {
        let to = self.part(&stir.to);
        [self.part(&stir.from).read(), if stir.keep { to.update() } else { to.write() }]
    }

    fn on_host(&self, stir: &Stir, blocks: Size) -> impl FnMut(&Host<'_>) -> Outcome + use<> {
        let (from, to, keep, params) = (self.part(&stir.from), self.part(&stir.to), stir.keep, self.params);
        move |host| {
            let blocks = match blocks {
                Size::Fixed(blocks) => blocks,
                Size::Param(at) => host.param(params[at])? as usize,
            };
            reference::stir(host.read(from)?, host.write(to)?, host.param(params[0])?, keep, blocks * BLOCK);
            Ok(())
        }
    }
}
