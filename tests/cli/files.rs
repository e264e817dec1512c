//! The files that the tool reads and writes.

use cudag::Array;
use serde_json::json;

use crate::{Desk, assert_has, needs_gpu, shipped_graphs};

#[test]
fn json_to_toml_to_json_in_other_folders_keeps_the_plan_and_the_checksum() {
    let desk = Desk::new();
    desk.sh("mkdir -p one two/deeper").ok();
    for file in shipped_graphs() {
        let trip = [&file, "one/g.json", "two/deeper/g.toml", "g.json"];
        trip.windows(2).for_each(|pair| drop(desk.sh(&format!("cudag convert {} {}", pair[0], pair[1])).ok()));
        let runs = !needs_gpu(&file);
        let seen = |file: &str| {
            let checksum = runs.then(|| desk.json(&format!("cudag run {file}"))["checksum"].clone());
            (desk.json(&format!("cudag plan {file}")), checksum)
        };
        assert!(seen(&file) == seen("g.json"), "{file}");
    }
}

#[test]
fn an_include_stays_one_and_no_output_replaces_its_file() {
    let desk = Desk::new();
    desk.sh("mkdir parts && cp graphs/layers.toml . && cp graphs/parts/layer.toml parts").ok();
    for command in
        ["convert layers.toml parts/layer.toml", "run layers.toml --backend sim --save-costs parts/../parts/layer.toml"]
    {
        desk.sh(&format!("cudag {command}")).fails(2, "layer.toml, which an `include` reads");
    }
    desk.sh("cudag run layers.toml --backend sim --save-costs layers.toml --output layer1/weights=w.npy").ok();
    desk.sh("cudag convert layers.toml layers.json && cmp parts/layer.toml graphs/parts/layer.toml").ok();
    assert_has(&desk.read("layers.json"), &[r#""file": "parts/layer.toml""#, r#""x": "input""#, r#""multiply": "#]);
}

#[test]
fn an_input_goes_through_to_the_output_in_every_slot() {
    let desk = Desk::new();
    let input: Vec<u32> = (0..4096).collect();
    Array::from(&input[..]).save_npy(desk.path("in.npy")).unwrap();
    for runs in 1..=3 {
        let flags = format!("--input input=in.npy --output output=out.npy --in-flight 3 --repeat {runs}");
        desk.sh(&format!("cudag run graphs/contexts.toml {flags}")).ok();
        let output = Array::open_npy(desk.path("out.npy")).unwrap().to_vec::<u32>().unwrap();
        assert_eq!(output[2048..4096], input[2048..]);
    }
    desk.sh("cudag run graphs/gemm.toml --input a=in.npy").fails(2, "a=in.npy: `a` holds f32, and u32 was given");
    desk.sh("cudag run graphs/contexts.toml --input input=out.npy").fails(2, "has 4096 elements, and 8192 were given");
}

#[test]
fn a_path_that_cannot_be_written_is_found_before_the_gpu_is_looked_for() {
    let desk = Desk::new();
    for flags in
        ["run --trace no/t.json", "run --output c=no/c.npy", "run --save-costs no/g.toml", "compare --report no/r.html"]
    {
        desk.sh(&format!("cudag {flags} graphs/gemm.toml --backend cuda")).fails(2, "cannot write");
    }
    desk.sh("cudag run graphs/gemm.toml --trace -").fails(2, "needs a file");
}

#[test]
fn outputs_overwrite_neither_each_other_nor_the_graph() {
    let desk = Desk::new();
    desk.sh("cudag convert graphs/gemm.toml g.json && mkdir sub && ln -s ../x.json sub/link.json").ok();
    let before = desk.read("g.json");
    for flags in [
        "--output a=x.json --output c=./x.json",
        "--trace sub/../x.json --save-costs x.json",
        "--trace sub/link.json --output c=x.json",
    ] {
        desk.sh(&format!("cudag run g.json {flags}")).fails(2, "would both write");
    }
    desk.sh("cudag plan g.json -o p.svg -o p.svg").fails(2, "would both write");
    desk.sh("cudag run g.json --trace ./g.json").fails(2, "would overwrite the graph file");
    desk.sh("cudag run - --trace g.json < g.json").fails(2, "would overwrite the graph file");
    assert!(!desk.path("x.json").exists() && desk.read("g.json") == before);
}

#[test]
fn outputs_overwrite_neither_inputs_nor_files_of_another_kind() {
    let desk = Desk::new();
    desk.sh("cudag run graphs/gemm.toml --output a=a.npy && cp a.npy kept.npy && echo code > k.cu").ok();
    for flags in ["run --trace a.npy", "compare --report a.npy", "run --output c=k.cu", "run --output c=./a.npy"] {
        desk.sh(&format!("cudag {flags} graphs/gemm.toml --input a=a.npy")).fails(2, "would overwrite");
    }
    desk.sh("cudag run graphs/gemm.toml --input a=a.npy --output a=a.npy && cmp a.npy kept.npy").ok();
    assert_eq!(desk.read("k.cu"), "code\n");
}

#[test]
fn predicted_costs_are_saved_only_when_sim_is_asked_for() {
    let desk = Desk::new();
    desk.write("g.toml", crate::commands::SHIFTING);
    desk.sh("cudag run g.toml --save-costs g.toml").fails(3, "needs a GPU");
    assert!(!desk.read("g.toml").contains("cost_us"));
    let ran = desk.sh("cudag run g.toml --save-costs g.toml --backend sim --in-flight 2");
    assert_has(&ran.stderr, &["predicted, not measured"]);
    ran.ok();
    desk.sh("cudag run g.toml --save-costs g.toml --backend sim").ok();
    assert_eq!(["cost_us", "costs are predicted"].map(|word| desk.read("g.toml").matches(word).count()), [4, 1]);
    assert_eq!(desk.json("cudag check g.toml")["tasks"], 4);
}

#[test]
fn toml_with_inline_tasks_is_read_in_modest_memory() {
    let desk = Desk::new();
    let task = |at: usize| format!("{{name='t{at}',after=['t{}'],spin={{us=5}}}},", at - 1);
    desk.write("g.toml", format!("tasks = [{{name='t0'}},{}]", String::from_iter((1..70_000).map(task))));
    // The file has 3 MB.
    assert_has(&desk.sh("ulimit -v 150000 && cudag check g.toml").ok(), &["70000 tasks"]);
}

#[test]
fn no_output_replaces_a_file_that_the_command_reads() {
    let desk = Desk::new();
    for name in ["w.npy", "w.json", "w.svg", "w.html", "given.toml"] {
        Array::from(&[7u8][..]).save_npy(desk.path(name)).unwrap();
    }
    desk.sh("mkdir inc && ln -s table link.npy && echo '#include \"table\"' > k.cu").ok();
    desk.sh("echo ' # /**/ include <deep>' > table && touch inc/first && echo '// text' > inc/deep").ok();
    desk.sh("mkdir other && echo '// text' > other/deep && ln -s k.cu kernel.npy").ok();
    let buffer = |file: &str| json!({"type": "u8", "len": 1, "init": {"npy": file}});
    let buffers = json!({
        "w": buffer("w.npy"), "j": buffer("w.json"), "s": buffer("w.svg"), "h": buffer("w.html"),
        "o": {"type": "u8", "len": 1},
    });
    let kernels = json!({
        "k": {"file": "k.cu", "options": ["--include-path", "inc", "-include", "first"]},
        "joined": {"file": "k.cu", "options": ["-Iother"]},
    });
    desk.write("g.json", json!({"buffers": buffers, "kernels": kernels, "tasks": []}));
    let contents = || desk.sh("cksum w.* given.toml k.cu table inc/* other/deep").ok();
    let before = contents();
    for (command, role) in [
        ("run g.json --output o=./w.npy", "the `init` of `w`"),
        ("run - --output o=inc/../w.npy < g.json", "the `init` of `w`"),
        ("run g.json --trace w.json", "the `init` of `j`"),
        ("run g.json --backend sim --save-costs w.json", "the `init` of `j`"),
        ("run g.json --backend sim --save-costs given.toml --input o=given.toml", "the input of `o`"),
        ("convert g.json w.json", "the `init` of `j`"),
        ("plan g.json -o w.svg", "the `init` of `s`"),
        ("compare g.json --report w.html", "the `init` of `h`"),
        ("run g.json --output o=link.npy", "kernel code"),
        ("run g.json --output o=table", "kernel code"),
        ("run g.json --trace inc/deep", "kernel code"),
        ("run g.json --trace inc/first", "kernel code"),
        ("run g.json --trace other/deep", "kernel code"),
        ("run g.json --output o=kernel.npy", "k.cu, which is not a `.npy` file"),
    ] {
        desk.sh(&format!("cudag {command}")).fails(2, "would overwrite").fails(2, role);
    }
    desk.sh("cudag run g.json --output w=w.npy && cudag convert g.json g.json").ok();
    assert_eq!(contents(), before);
}

#[test]
fn an_extension_that_belies_the_format_gets_a_warning() {
    let desk = Desk::new();
    for (flags, warning) in [
        ("run --output c=c.csv", "warning: --output c writes the `.npy` format, though c.csv ends in `.csv`"),
        ("run --trace t.png", "warning: --trace writes the `.json` format"),
        ("compare --report r.pdf", "warning: --report writes the `.html` format"),
    ] {
        desk.write("g.toml", "tasks = []\nbuffers.c = { type = 'u8', len = 1 }");
        desk.sh(&format!("cudag {flags} g.toml")).fails(0, warning);
    }
    assert!(!desk.sh("cudag run g.toml --output c=c.NPY --trace /dev/null").stderr.contains("warning"));
}

#[test]
fn a_link_does_not_hide_the_extension_of_the_file_that_would_be_replaced() {
    let desk = Desk::new();
    desk.write("g.toml", "tasks = []");
    desk.sh("echo notes > notes.txt && ln -s g.toml link.json && ln -s notes.txt link.svg").ok();
    desk.sh("cudag convert g.toml link.json").fails(2, "g.toml, which is not a `.json` or `.jsonc` file");
    desk.sh("cudag plan g.toml -o link.svg").fails(2, "notes.txt, which is not a");
    assert_eq!([desk.read("g.toml"), desk.read("notes.txt")], ["tasks = []", "notes\n"]);
    desk.sh("ln -s g.toml link.toml && cudag convert g.toml link.toml && cudag check g.toml").ok();
}

#[test]
fn a_signal_during_a_write_leaves_the_old_file_and_no_draft() {
    let desk = Desk::new();
    desk.sh("mkdir out && echo old > out/g.json").ok();
    // The limit on a file's size ends the tool with a signal in mid-write, as Ctrl-C would.
    let ran = desk.sh("ulimit -f 8 -c 0; cudag convert graphs/nasnetalarge.json out/g.json; kill -l $?");
    assert_eq!(ran.ok(), "XFSZ\n");
    assert_eq!(desk.sh("ls -A out && cat out/g.json").ok(), "g.json\nold\n");
}

#[test]
fn no_output_replaces_a_file_of_tensors() {
    let (desk, header) = (Desk::new(), r#"{"w":{"dtype":"U8","shape":[1,2],"data_offsets":[0,2]}}"#);
    std::fs::write(desk.path("model"), [&(header.len() as u64).to_le_bytes(), header.as_bytes(), b"ab"].concat())
        .unwrap();
    desk.write("g.toml", "tasks = []\nbuffers.w = { type = 'u8', shape = [1, 2], init.safetensors = 'model' }");
    for flags in ["--output w=model", "--trace model"] {
        desk.sh(&format!("cudag run g.toml {flags}")).fails(2, "would overwrite model, the `init` of `w`");
    }
    desk.sh("cudag run g.toml --output w=w.npy").ok();
    let saved = Array::open_npy(desk.path("w.npy")).unwrap();
    assert_eq!((saved.shape(), saved.to_vec().unwrap()), (&[1, 2][..], b"ab".to_vec()));
}
