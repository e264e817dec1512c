//! These need NVRTC and the toolkit's headers, but no GPU.

use super::*;
use crate::driver::binary;

const HOPPER: (u32, u32) = (9, 0);

fn build(text: &str, options: &[&str], entries: &[&str]) -> Result<Compiled> {
    let options = Vec::from_iter(options.iter().map(|option| option.to_string()));
    compile_entries(CudaSource { text, path: None, options: &options }, entries, HOPPER)
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_shipped_kernel_and_points_at_a_mistake() {
    let shipped = std::fs::read_dir("graphs/kernels").unwrap().map(|entry| entry.unwrap().path());
    for path in shipped.chain(["src/exec/device/builtin/kernels.cu".into()]) {
        let text = std::fs::read_to_string(&path).unwrap();
        let compiled = compile(CudaSource { text: &text, path: Some(&path), options: &[] }, HOPPER).unwrap();
        assert!(compiled.cubin.starts_with(b"\x7fELF") && compiled.ptx.contains(".entry"), "{}", path.display());
    }
    let source = CudaSource { text: "\n__global__ void f() { oops; }", path: Some(Path::new("bad.cu")), options: &[] };
    let error = compile(source, HOPPER).unwrap_err();
    assert!(error.to_string().contains("bad.cu(2)"), "{error}");
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_sees_a_changed_header_and_caches_each_version() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) =
        (folder.path().join("k.cu"), "#include <cuda_gain.cuh>\n__global__ void f(int* x) { *x = GAIN; }");
    let source = CudaSource { text, path: Some(&path), options: &[] };
    for gain in ["71001", "71002", "71001"] {
        std::fs::write(folder.path().join("cuda_gain.cuh"), format!("#define GAIN {gain}")).unwrap();
        assert!(compile(source, HOPPER).unwrap().ptx.contains(gain));
        let unit = Unit::new(source, HOPPER).unwrap();
        assert!(unit.with_request(&[], |request| unit.cache_file(request)).unwrap().is_file());
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_failing_on_how_a_header_was_saved_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) = (folder.path().join("k.cu"), "#include \"gain.h\"\n__global__ void f(int* x) { *x = GAIN; }");
    let utf16 = Vec::from_iter("\u{feff}#define GAIN 1\n".encode_utf16().flat_map(u16::to_le_bytes));
    for (contents, cause) in [
        ("\u{feff}#define GAIN 1\n".as_bytes(), "gain.h` begins with a byte-order mark"),
        (&utf16, "gain.h` is UTF-16"),
        (b"// The gain.\r#define GAIN 1\r", "gain.h` ends its lines with CR alone"),
    ] {
        std::fs::write(folder.path().join("gain.h"), contents).unwrap();
        // Some releases of NVRTC read some of these.
        match compile(CudaSource { text, path: Some(&path), options: &[] }, HOPPER) {
            Ok(compiled) => assert!(compiled.ptx.contains(".entry")),
            Err(error) => assert!(error.to_string().contains(cause), "{error}"),
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_prefers_the_users_own_header_to_a_stand_in() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("math.h"), "#define MINE 71003").unwrap();
    let text = "#include <math.h>\n__global__ void f(int* x) { *x = MINE; }";
    assert!(build(text, &[&format!("-I{}", folder.path().display())], &[]).unwrap().ptx.contains("71003"));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_gives_every_thread_the_same_code() {
    let text = format!("__global__ void f(int* x) {{ *x = {}; }}", std::process::id());
    let all = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(|| build(&text, &[], &[]))).map(|t| t.join()));
    let hit = build(&text, &[], &[]).unwrap();
    assert!(all.into_iter().all(|compiled| compiled.unwrap().unwrap().entries == hit.entries));
    assert_eq!(hit.entries.find("f").unwrap(), "_Z1fPi");
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_instantiates_templates_in_one_module_and_lists_them_for_a_missing_entry() {
    let text = "namespace ops { template <class T, int N> __global__ void rms(T* x) { static_assert(N > 0, \"empty\"); }
        __global__ void plain() {} __device__ int count; } __global__ void global(int) {} namespace { __global__ void hidden() {} }";
    let good = ["ops::rms<float, 512>", "ops::rms<unsigned, 2 * 4>", "ops::plain", "global"];
    let bad = ["ops::rmz<float, 1>", "ops::rms<int, 0>", "absent"];
    for asked in [&good[..], &[&good[..], &bad].concat()] {
        let entries = build(text, &[], asked).unwrap().entries;
        let symbols = ["_ZN3ops3rmsIfLi512EEEvPT_", "_ZN3ops3rmsIjLi8EEEvPT_", "_ZN3ops5plainEv", "_Z6globali"];
        assert_eq!(good.map(|entry| entries.find(entry).unwrap()), symbols);
        assert!(entries.find("hidden").unwrap().ends_with("6hiddenEv"));
        let errors = bad.map(|entry| entries.find(entry).unwrap_err().to_string());
        assert!(errors.iter().all(|error| error.contains("`ops::rms<float, 512>`")), "{errors:?}");
        assert_eq!(errors[1].contains("\"empty\""), asked.len() > good.len(), "{errors:?}");
    }
    let error = build("oops", &[], &good).unwrap_err().to_string();
    assert!(error.contains("kernel.cu(1)") && !error.contains("ops::"), "{error}");
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_gives_ptx_where_no_cubin_would_run_and_hopper_its_own_instructions() {
    let text = "__global__ void f() {}";
    for (options, is_ptx) in [(&["-arch=compute_80"][..], true), (&["-arch=sm_80"], true), (&["-arch=sm_90"], false)] {
        assert_eq!(matches!(build(text, options, &[]).unwrap().image(), Image::Ptx(_)), is_ptx, "{options:?}");
    }
    let wgmma = "__global__ void f() { asm volatile(\"wgmma.fence.sync.aligned;\"); }";
    assert!(build(wgmma, &[], &[]).unwrap().ptx.contains(".target sm_90a"));
    assert!(build(wgmma, &["-arch=sm_90"], &[]).unwrap_err().to_string().contains("`sm_90a`"));
    let on_ampere = compile(CudaSource { text: wgmma, ..CudaSource::default() }, (8, 0));
    assert!(on_ampere.unwrap_err().to_string().contains("`sm_90a`"));
    let unknown_gpu = compile(CudaSource { text, ..CudaSource::default() }, (30, 0)).unwrap();
    assert!(matches!(unknown_gpu.image(), Image::Ptx(_)));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_makes_cubins_that_tell_what_their_ptx_does_of_each_kernel() {
    let text = "__device__ __noinline__ int helper(int x) { return x * x; } extern \"C\" { __global__ void none() {}
        __global__ void __launch_bounds__(96) three(int* a, char b, double3 c) { *a = helper(b) + c.y; } }";
    let Compiled { cubin, ptx, .. } = build(text, &[], &[]).unwrap();
    let interface =
        |params: &[usize], block_threads| crate::ptx::Interface { params: Some(params.into()), block_threads };
    let expected =
        Some([("none".into(), interface(&[], None)), ("three".into(), interface(&[8, 1, 24], Some(96)))].into());
    let read = |bytes: &[u8]| binary::kernels(Image::Binary(bytes)).unwrap();
    assert_eq!([read(&cubin), binary::kernels(Image::Ptx(&ptx)).unwrap()], [expected.clone(), expected.clone()]);

    let size = (cubin.len() as u64).to_le_bytes();
    let member = [&[2, 0, 1, 1, 16, 0, 0, 0][..], &size, &cubin].concat();
    let fatbin = [&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0][..], &(member.len() as u64).to_le_bytes(), &member].concat();
    assert_eq!(read(&fatbin), expected);
    assert!((4..fatbin.len()).step_by(61).all(|len| read(&fatbin[..len]).is_none()));
}

/// Each header, with code that uses it on `float* x`.
const EVERYDAY: [(&str, &str); 14] = [
    ("cstdint", "std::uint64_t big = UINT64_MAX; *x = big + std::int8_t(INT8_MIN) + UINT32_C(1);"),
    ("stdint.h", "static_assert(sizeof(uintptr_t) == 8 && int16_t(-1) < 0 && INT64_MIN < 0, \"\");"),
    ("cmath", "*x = std::sqrt(*x) + std::sqrt(2) + std::abs(*x) + std::fmax(*x, -INFINITY) + std::isnan(NAN) + M_PI;"),
    ("math.h", "static_assert(INFINITY > 3e38f && NAN != NAN, \"\"); *x = expf(*x) + HUGE_VAL;"),
    ("inttypes.h", "*x = uint8_t(1);"),
    ("stdbool.h", "*x = bool(*x);"),
    ("cfloat", "*x = FLT_MAX;"),
    ("climits", "*x = INT_MAX;"),
    ("cstddef", "*x = std::size_t(1);"),
    ("cstdio", "std::printf(\"%f\", *x);"),
    ("cassert", "assert(*x);"),
    ("cuda_runtime.h", "*x = make_float2(1, 2).y;"),
    ("cuda.h", "*x = sizeof(CUtensorMap);"),
    ("cudag.cuh", "cudag_wait();"),
];

const TOOLKITS: [(&str, &str); 11] = [
    ("cuda_fp16.h", "*x = __half2float(__float2half(*x));"),
    ("cuda_bf16.h", "*x = __bfloat162float(__float2bfloat16(*x));"),
    ("cuda_fp8.h", "*x = float(__nv_fp8_e4m3(*x));"),
    ("mma.h", "nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> c; fill_fragment(c, *x);"),
    ("cooperative_groups.h", "cooperative_groups::this_grid().sync();"),
    (
        "cooperative_groups/reduce.h",
        "namespace cg = cooperative_groups; *x = cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), *x, cg::plus<float>());",
    ),
    ("cuda/std/cstdint", "*x = cuda::std::uint8_t(1);"),
    ("cuda/std/cmath", "*x = cuda::std::sqrt(*x);"),
    ("cuda/atomic", "cuda::atomic_ref<float, cuda::thread_scope_device>(*x).fetch_add(1);"),
    ("cub/block/block_reduce.cuh", "*x = cub::BlockReduce<float, 128>().Sum(*x);"),
    ("cub/cub.cuh", "cub::BlockScan<float, 128>().InclusiveSum(*x, *x);"),
];

fn expect_to_compile<'a>(cases: impl Iterator<Item = &'a (&'a str, &'a str)>) {
    let (includes, uses): (String, String) =
        cases.map(|(header, code)| (format!("#include <{header}>\n"), format!("{{ {code} }}\n"))).unzip();
    let compiled = build(&format!("{includes}__global__ void f(float* x) {{\n{uses}}}"), &[], &[]);
    compiled.unwrap_or_else(|error| panic!("{includes}{error}")).entries.find("f").unwrap();
}

#[test]
#[ignore = "needs NVRTC, and the toolkit's headers"]
fn nvrtc_finds_headers_each_by_itself() {
    EVERYDAY.iter().chain(&TOOLKITS).for_each(|case| expect_to_compile([case].into_iter()));
}

#[test]
#[ignore = "needs NVRTC, and the toolkit's headers"]
fn nvrtc_finds_headers_together_in_either_order() {
    expect_to_compile(EVERYDAY.iter().chain(&TOOLKITS));
    expect_to_compile(TOOLKITS.iter().chain(&EVERYDAY));
}
