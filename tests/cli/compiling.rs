//! `check --compile`, and the warnings that come from a kernel's PTX.

use serde_json::{Value, json};

use crate::{Desk, assert_has, shipped_graphs};

/// `*to = *from * gain`.
const PTX: &str = ".version 7.0\n.target sm_70\n.address_size 64
    .visible .entry scale(.param .u64 from, .param .u64 to, .param .f32 gain) .maxntid 64, 1, 1 {
        .reg .b64 %rd<2>; .reg .f32 %f<2>;
        ld.param.u64 %rd0, [from]; ld.param.u64 %rd1, [to]; ld.param.f32 %f0, [gain];
        ld.global.f32 %f1, [%rd0]; mul.f32 %f1, %f1, %f0; st.global.f32 [%rd1], %f1; ret;
    }";

/// Writes `g.json`, whose tasks `t0`, `t1` and so on launch `kernel` with each of these lists of arguments.
fn write_graph(desk: &Desk, kernel: Value, block: u32, lists: &[Value]) {
    let task = |(at, args)| json!({"name": format!("t{at}"), "kernel": {"name": "scale", "grid": 1, "block": block, "args": args}});
    let (buffer, tasks) = (json!({"type": "f32", "len": 4}), Vec::from_iter(lists.iter().enumerate().map(task)));
    let (buffers, params) = (json!({"x": buffer, "y": buffer}), json!({"n": {"i32": 2}}));
    desk.write("g.json", json!({"params": params, "buffers": buffers, "kernels": {"scale": kernel}, "tasks": tasks}));
}

#[test]
fn a_launch_that_does_not_fit_its_kernel_is_refused_only_when_compiling() {
    let (desk, [x, y]) = (Desk::new(), [json!({"read": "x"}), json!({"write": "y"})]);
    let cases = [
        (json!({"ptx": PTX}), 64, json!([x, y]), "it takes 3 arguments and is given 2"),
        (json!({"ptx": PTX}), 64, json!([x, y, {"f64": 1}]), "argument 3 has 8 bytes, and the kernel takes 4"),
        (json!({"ptx": PTX}), 65, json!([x, y, {"f32": 1}]), "can have at most 64"),
        (json!({"ptx": PTX, "entry": "scal"}), 64, json!([]), "did you mean `scale`"),
    ];
    for (kernel, block, args, cause) in cases {
        write_graph(&desk, kernel, block, &[args]);
        assert_eq!(desk.json("cudag check g.json").get("warnings"), None);
        assert_has(&desk.sh("cudag check g.json --compile").fails(2, cause).stderr, &["`t0`", "kernel `scale`"]);
    }
}

#[test]
fn a_ptx_file_may_be_utf_16_or_end_in_a_nul() {
    let desk = Desk::new();
    let utf16 = Vec::from_iter(format!("\u{feff}{PTX}\n").encode_utf16().flat_map(u16::to_le_bytes));
    for contents in [utf16, format!("{PTX}\0").into_bytes()] {
        std::fs::write(desk.path("k.ptx"), contents).unwrap();
        write_graph(&desk, json!({"file": "k.ptx"}), 1, &[json!([])]);
        desk.sh("cudag check g.json --compile").fails(2, "it takes 3 arguments");
    }
}

#[test]
fn wrong_arguments_are_warned_of_once_by_check_and_at_load() {
    let (desk, x) = (Desk::new(), json!({"read": "x"}));
    let lists = [
        json!([x, {"write": "y"}, {"f32": 2}]),
        json!([x, {"read": "y[1..]"}, {"u32": 0}]),
        json!([x, {"read": "y"}, {"param": "n"}]),
        json!([{"update": "y[..1]"}, {"read": "y"}, {"f32": 2}]),
    ];
    write_graph(&desk, json!({"ptx": PTX}), 1, &lists);
    let warnings = desk.json("cudag check g.json --compile")["warnings"].clone();
    let places = warnings.as_array().unwrap().iter().map(|warning| json!([warning["tasks"], warning["argument"]]));
    assert_eq!(Value::from_iter(places), json!([[["t1", "t2"], 2], [["t2"], 3]]));
    for command in ["check --compile", "run", "verify"] {
        let ran = desk.sh(&format!("cudag {command} g.json"));
        let expected = [
            "warning: task `t1` and 1 more: kernel `scale` has a store through argument 2, and `y[1..4]` is declared only as read",
            "warning: task `t2`: kernel `scale` takes argument 3 as a float, and is given i32",
        ];
        assert_has(&ran.stderr, &expected);
        ran.ok();
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_shows_the_mistakes_in_cuda_c_and_none_in_the_shipped_graphs() {
    let desk = Desk::new();
    write_graph(&desk, json!({"source": "this is not CUDA"}), 1, &[]);
    desk.sh("cudag check g.json").ok();
    desk.sh("cudag check g.json --compile").fails(2, "kernel `scale`");

    let source = "struct Job { const float* from; float* to; int len; float gain; };
        __global__ void scale(Job job, size_t step) {
            for (size_t at = threadIdx.x; at < job.len; at += step) atomicAdd(job.to + at, job.from[at] * job.gain);
        }";
    let args = |to: Value, gain: Value, step: Value| json!([{"struct": [{"read": "x"}, to, {"i32": 4}, gain]}, step]);
    let right = args(json!({"update": "y"}), json!({"f32": 2}), json!({"u64": 1}));
    write_graph(
        &desk,
        json!({"source": source}),
        1,
        &[right, args(json!({"read": "y"}), json!({"i32": 2}), json!({"f64": 1}))],
    );
    for arch in ["sm_80", "sm_90"] {
        let warnings = desk.sh(&format!("cudag check g.json --compile --arch {arch}")).stderr;
        let expected = [
            "through the field at byte 8 of argument 1",
            "byte 20 of argument 1 as a float",
            "argument 2 as an integer",
        ];
        assert_has(&warnings, &expected);
        assert!(warnings.lines().count() == 3 && !warnings.contains("`t0`"), "{warnings}");
    }
    write_graph(&desk, json!({"source": source}), 1, &[json!([{"read": "x"}, {"u64": 1}])]);
    desk.sh("cudag check g.json --compile").fails(2, "argument 1 has 8 bytes, and the kernel takes 24");

    for file in shipped_graphs() {
        assert_eq!(desk.json(&format!("cudag check {file} --compile"))["warnings"], json!([]), "{file}");
    }
}
