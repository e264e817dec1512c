//! `.npy` files against NumPy itself.

use crate::Desk;

fn python(desk: &Desk, script: &str) {
    desk.write("script.py", format!("import numpy as np\n{script}"));
    desk.sh("python3 script.py").ok();
}

/// `a` comes from NumPy, in column-major order, and `b` from the file's `init`.
pub fn assert_gemm_matches(desk: &Desk, backend: &str) {
    python(desk, "np.save('a.npy', np.random.default_rng(1).standard_normal((32, 64), dtype=np.float32).T)");
    for mode in ["events", "graph"] {
        let files = "--input a=a.npy --output b=b.npy --output c=c.npy";
        desk.sh(&format!("cudag run graphs/gemm.toml --backend {backend} --mode {mode} {files}")).ok();
        let check = "a, b, c = (np.load(f'{name}.npy') for name in 'abc')\n\
                     assert c.dtype == np.float32 and np.abs(c).max() > 1\n\
                     np.testing.assert_allclose(c.reshape(64, 48), a @ b.reshape(32, 48), rtol=1e-4, atol=1e-4)";
        python(desk, check);
    }
}

#[test]
#[ignore = "needs python3 with numpy"]
fn gemm_on_sim_matches_numpy() {
    assert_gemm_matches(&Desk::new(), "sim");
}

#[test]
#[ignore = "needs python3 with numpy"]
fn numpy_reads_every_type_that_it_has() {
    let desk = Desk::new();
    for ty in ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f16", "f32", "f64"] {
        let tasks = "tasks = [{ name = 'fill', fill = { buffer = 'x[1..]', value = 100 } }]";
        desk.write("g.toml", format!("buffers.x = {{ type = '{ty}', len = 3 }}\n{tasks}"));
        desk.sh("cudag run g.toml --output x=x.npy").ok();
        let check = "x = np.load('x.npy')\nassert x.tolist() == [0, 100, 100]";
        python(&desk, &format!("{check}\nassert x.dtype.kind + str(8 * x.itemsize) == '{ty}'"));
    }
}
