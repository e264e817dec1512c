//! What is understood and what is not, what is written, and the table as the written code reads it.
//!
//! `UPDATE_EXPECT=1 cargo test --lib ptx` writes the snapshots again.

use std::sync::Arc;

use expect_test::expect_file;

use super::layout::{GUIDE, divisor, field};
use super::*;

const INPUT: &str = include_str!("snapshots/input.ptx");

fn read(text: &str, entry: &str) -> Result<Kernel, Reason> {
    Kernel::read(&Arc::new(Module::read(text.into())?), entry)
}

/// A kernel with this body, after these items.
fn kernel_with(items: &str, body: &str) -> Result<Traits, Reason> {
    let registers = ".reg .b32 %r<9>; .reg .b64 %rd<9>; .reg .pred %p<2>; .reg .b16 %h;";
    let text = format!(".version 8.0\n.target sm_90\n{items}\n.entry k(.param .u64 a) {{ {registers} {body} ret; }}");
    read(&text, "k").map(|kernel| kernel.traits)
}

#[test]
fn a_kernel_alone_gets_its_wait_and_loses_its_triggers_and_noncoherent_loads() {
    expect_file!["snapshots/alone.ptx"].assert_eq(&alone(&read(INPUT, "add").unwrap()));
    let swap = alone(&read(INPUT, "swap").unwrap());
    let (before, after) = swap.split_once("griddepcontrol.wait;").unwrap();
    assert!(!before.contains("ld.global") && after.contains("ld.global.u32") && !swap.contains("twice"));
    assert_eq!(swap.matches("launch_dependents").count(), swap.matches("@%__cudag_on griddepcontrol.launch").count());
}

#[test]
fn merged_kernels_read_the_table_and_keep_their_modules_apart() {
    let (add, swap) = (read(INPUT, "add").unwrap(), read(INPUT, "swap").unwrap());
    let part = |block, rank, abreast, repeats| Part { block, rank, abreast, repeats };
    let parts = vec![part([48, 1, 1], 1, 4, true), part([33, 3, 2], 3, 1, false), part([256, 1, 1], 2, 1, false)];
    let mixed = Layout { parts, threads: 256, argument_bytes: 32, rows: 8, early: true };
    expect_file!["snapshots/merged.ptx"].assert_eq(&merged(&mixed, &[&add, &swap, &add]));

    let folded = Layout { parts: vec![part([16, 1, 1], 1, 8, false)], rows: 1, early: false, ..mixed };
    expect_file!["snapshots/folded.ptx"].assert_eq(&merged(&folded, &[&add]));
}

#[test]
fn traits_follow_from_the_text() {
    let (add, swap) = (read(INPUT, "add").unwrap(), read(INPUT, "swap").unwrap());
    assert_eq!(Vec::from_iter(add.params.iter().map(|(param, at)| (*at, param.bytes))), [(0, 8), (8, 1), (16, 16)]);
    assert_eq!(
        (add.traits.freedom, add.traits.argument_bytes, add.traits.noncoherent_loads),
        (Freedom::Repeat, 32, true)
    );
    assert_eq!((swap.traits.freedom, swap.traits.shared_bytes), (Freedom::Merge, 32 * 33));
    assert_eq!(read(INPUT, "count").unwrap_err(), "it uses its module's variable `counter`");
    let asks = |question: fn(&Module, &str) -> bool| ["add", "swap", "count"].map(|entry| question(&add.module, entry));
    assert_eq!((asks(Module::may_read_stale), asks(Module::may_trigger)), ([true, true, false], [false, true, false]));
}

#[test]
fn each_construct_allows_only_the_freedom_that_is_safe() {
    let function = |body: &str| format!(".func f() {{ .reg .b32 %r; {body} ret; }}");
    for (items, body, freedom) in [
        (String::new(), "atom.global.add.u32 %r1, [%rd1], 1; st.global.u32 [%rd1], %r1;", Freedom::Repeat),
        (String::new(), "L: atom.global.add.u32 %r1, [%rd1], 1; @%p1 bra L;", Freedom::Repeat),
        (String::new(), "L: mov.u64 %rd1, %clock64; nanosleep.u32 9; @%p1 bra L;", Freedom::Repeat),
        (".global .b8 __cudart_i2opi_f[1] = {1};".into(), "mov.u64 %rd1, __cudart_i2opi_f;", Freedom::Repeat),
        (String::new(), "shfl.sync.bfly.b32 %r1|%p1, %r2, 1, 31, -1;", Freedom::Pack),
        (String::new(), "bar.warp.sync -1;", Freedom::Pack),
        (function("exit;"), "call f;", Freedom::Pack),
        (String::new(), "bar.red.popc.u32 %r1, 0, %p1;", Freedom::Merge),
        (String::new(), "L: ld.volatile.shared.u32 %r1, [%r2]; @%p1 bra L;", Freedom::Merge),
        (function("mov.u32 %r, %tid.x;"), "call f;", Freedom::Alone),
        (String::new(), "mov.u32 %r1, %dynamic_smem_size;", Freedom::Alone),
        (String::new(), "mov.u64 %rd1, %gridid;", Freedom::Alone),
        (String::new(), "mov.u16 %h, %tid.x;", Freedom::Alone),
        (String::new(), "mov.u64 %rd1, a; cvta.param.u64 %rd2, %rd1;", Freedom::Alone),
        (String::new(), ".shared .v4 .f32 many[2];", Freedom::Alone),
    ] {
        let traits = kernel_with(&items, body).unwrap_or_else(|why| panic!("{body}: {why}"));
        assert_eq!((traits.freedom, traits.why_alone.is_some()), (freedom, freedom == Freedom::Alone), "{body}");
    }
}

#[test]
fn code_that_is_not_understood_or_may_wait_is_left_alone_with_the_reason() {
    const WATCHES: &str = "may wait for other blocks";
    for (items, body, reason) in [
        ("", "frobnicate.b32 %r1, %r2;", "`frobnicate.b32`"),
        ("", "ld.global.sideways.u32 %r1, [%rd1];", "`ld.global.sideways.u32`"),
        ("", "ld.global .nc.u32 %r1, [%rd1];", "`.nc.u32`"),
        ("", "tex.1d.v4.f32.s32 {%r1, %r2, %r3, %r4}, [%rd1, {%r5}];", "`tex.1d"),
        ("", "mov.u32 %r1, %clusterid.x;", "`%clusterid.x`"),
        ("", "mov.u32 %r1, %envreg1;", "`%envreg1`"),
        ("", "barrier.cluster.arrive;", "`barrier.cluster.arrive`"),
        ("", ".novelty 3;", "`.novelty`"),
        ("", "ld.const.u32 %r1, [%rd1];", "constant memory"),
        ("", ".reg .b32 %__cudag_row;", "`__cudag`"),
        ("", "call %rd1, (), targets;", "through a pointer"),
        (".const .u32 taps;", "ld.const.u32 %r1, [taps];", "variable `taps`"),
        (".extern .func vprintf();", "call vprintf;", "`vprintf`, which is outside"),
        (".novelty 3;", "", "line 3 of its PTX"),
        ("#include <x>", "", "line 3 of its PTX"),
        (".pragma \"nounroll\";", "", "`.pragma`"),
        ("", "L: ld.volatile.global.u32 %r1, [%rd1]; @%p1 bra L;", WATCHES),
        ("", "L: ld.acquire.gpu.u32 %r1, [%rd1]; @%p1 bra L;", WATCHES),
        ("", "L: atom.global.cas.b32 %r1, [%rd1], 0, 1; setp.eq.u32 %p1, %r1, 1; @%p1 bra L;", WATCHES),
        ("", "L: membar.gl; ld.global.u32 %r1, [%rd1]; @%p1 bra L;", WATCHES),
        ("", "L: nanosleep.u32 9; ld.global.u32 %r1, [%rd1]; @%p1 bra L;", WATCHES),
        (".func f() { .reg .b32 %r; ld.volatile.u32 %r, [0]; ret; }", "L: call f; @%p1 bra L;", WATCHES),
    ] {
        let why = kernel_with(items, body).expect_err(body);
        assert!(why.contains(reason), "{items} {body}: {why}");
    }
    let lockstep = ".version 6.0\n.target sm_60\n.entry k() { .reg .b32 %r; ld.volatile.shared.u32 %r, [0]; }";
    assert!(read(lockstep, "k").unwrap_err().contains("sm_60"));
    assert!(read(".version 8.0\n.target sm_90, debug\n.entry k() { ret; }", "k").unwrap_err().contains("debug"));
    assert!(read(".version 8.0\n.target sm_90\n.entry k() .explicitcluster { }", "k").unwrap_err().contains("cluster"));
}

#[test]
fn parameters_are_those_of_the_named_entry_and_not_of_comments() {
    let text = "// .entry add(.param .u8 old)
        .entry add_all(.param .u64 a) { ret; }
        .visible .entry add ( .param .u64 a, /* (was) .param .u8 b, */
            .param .align 8 .b8 c[24] // .param
        ) { ld.param.u64 %rd1, [a]; }
        .entry bare { ret; }";
    let module = Module::read(text.into()).unwrap();
    let counts = ["add", "add_all", "bare", "ad"].map(|entry| module.params(entry).map(|params| params.len()));
    assert_eq!(counts, [Some(2), Some(1), Some(0), None]);
    assert_eq!(["add", "add_all", "bare", "ad"].map(|entry| module.has_entry(entry)), [true, true, true, false]);
}

#[test]
fn damaged_text_is_refused_or_rewritten_but_never_panics() {
    let (mut rng, mut understood) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let mut text = INPUT.to_owned();
        let (at, from) = (rng.usize(..text.len() - 9), rng.usize(..text.len() - 9));
        text.replace_range(at..at + rng.usize(..9), &INPUT[from..from + rng.usize(..9)]);
        for kernel in ["add", "swap"].into_iter().filter_map(|entry| read(&text, entry).ok()) {
            let (parts, argument_bytes) = (vec![Part { block: [32; 3], rank: 3, abreast: 1, repeats: true }], 32);
            let both = alone(&kernel)
                + &merged(&Layout { parts, threads: 32, argument_bytes, rows: 2, early: true }, &[&kernel]);
            assert!(both.matches("griddepcontrol.wait;").count() >= 2);
            understood += 1;
        }
    }
    assert!((1000..3900).contains(&understood), "{understood}");
}

#[test]
fn dividing_by_a_factor_and_a_shift_is_exact() {
    let mut rng = fastrand::Rng::with_seed(2);
    for by in (1..300).chain([65_535, 65_536, 65_537, (1 << 30) - 1, 1 << 30]) {
        let (factor, shift) = divisor(by);
        let near = [0, by - 1, by, (1 << 30) / by * by - 1, (1 << 30) - 1, 1 << 30];
        for n in near.into_iter().chain(std::iter::repeat_with(|| rng.u32(..1 << 30)).take(50)) {
            assert_eq!((u64::from(n) * u64::from(factor)) >> shift, u64::from(n / by), "{n} / {by}");
        }
    }
}

/// Follows the table as the merged entry does, from every real block.
#[test]
fn the_table_leads_to_each_block_of_each_task_exactly_once() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..100 {
        let parts = [(1, false), (3, false), (8, true)].map(|(abreast, repeats)| Part {
            block: [32, 1, 1],
            rank: 3,
            abreast,
            repeats,
        });
        let rows = Vec::from_iter((0..rng.usize(2..200)).map(|_| {
            let (part, widest) = (rng.usize(..3), if rng.u8(..20) == 0 { 300 } else { 4 });
            Row { part, grid: [rng.u32(1..widest), rng.u32(1..4), rng.u32(1..3)], turns: if part == 2 { 4 } else { 1 } }
        }));
        let layout =
            Layout { parts: parts.into(), threads: 256, argument_bytes: 24, rows: rows.len() + 3, early: false };
        let table = layout.table(&rows);
        let number =
            |at: usize, bytes: usize| table[at..at + bytes].iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte));
        let of = |row: usize, field: usize, bytes| number(layout.first_row() + row * layout.row_bytes() + field, bytes);
        let blocks = |row: &Row| row.grid.iter().product::<u32>() as usize;
        let total: u64 = rows.iter().map(|row| parts[row.part].real_blocks(blocks(row) as u64, row.turns)).sum();
        let mut seen = Vec::new();
        for block in 0..total as usize {
            let entry = GUIDE + 4 * (block >> number(0, 4));
            assert!(entry < layout.first_row());
            let mut candidates = number(entry, 2)..=number(entry + 2, 2);
            let row = candidates.rfind(|&row| of(row, field::FIRST, 4) <= block).unwrap();
            let each = parts[of(row, field::PART, 1)].abreast as usize * of(row, field::TURNS, 1);
            let first = (block - of(row, field::FIRST, 4)) * each;
            seen.extend((first..of(row, field::BLOCKS, 4).min(first + each)).map(|own| (row, own)));
        }
        assert!(
            seen.into_iter()
                .eq(rows.iter().enumerate().flat_map(|(at, row)| (0..blocks(row)).map(move |own| (at, own))))
        );
        assert_eq!(table.len(), layout.table_bytes());
    }
}

#[test]
fn a_gate_prefetches_only_whole_aligned_units_within_its_ranges() {
    let latch = Some(super::Latch { address: 40, is_settled: false, tally: Some(44) });
    let gate = Gate { trigger: Trigger::AfterWait, skip: false, latch, prefetch: vec![1001..101_001, 64..70] };
    let words: Vec<u32> = bytemuck::pod_collect_to_vec(&gate.encode(7));
    assert_eq!(words[..14], [2 | 8 | 16 | 64, 0, 40, 0, 44, 0, 1008, 0, 99_984, 14_288, 64, 0, 0, 2048]);
}
