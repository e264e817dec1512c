//! What the tests share: the choice of driver, and a few small DAGs.

use std::sync::OnceLock;

use cudag::{BoxError, Mode, Runtime};

pub type Outcome<T = ()> = Result<T, BoxError>;

/// Makes tests of functions that take a `&Runtime`, in the modules `on_sim` and `on_gpu`.
///
/// `apart` is like `both`, but on a GPU the body gets a process of its own: it faults, or measures the whole process.
macro_rules! tests {
    (both: $($both:ident),*; $(apart: $($apart:ident),+;)? $(sim: $($sim:ident),+;)? $(gpu: $($gpu:ident),+;)?) => {
        mod on_sim {
            tests!(@sim $($both)* $($($apart)+)? $($($sim)+)?);
        }

        mod on_gpu {
            tests!(@gpu false, $($both)* $($($gpu)+)?);
            tests!(@gpu true, $($($apart)+)?);
        }
    };
    (@sim $($name:ident)*) => {$(
        #[test]
        fn $name() -> $crate::support::Outcome {
            $crate::support::on_sim(super::$name)
        }
    )*};
    (@gpu $apart:literal, $($name:ident)*) => {$(
        #[test]
        #[ignore = "needs a GPU"]
        fn $name() -> $crate::support::Outcome {
            $crate::support::on_gpu(super::$name, $apart.then_some(concat!(module_path!(), "::", stringify!($name))))
        }
    )*};
}

pub fn on_sim(body: fn(&Runtime) -> Outcome) -> Outcome {
    (0..3).try_for_each(|seed| {
        println!("on sim with seed {seed}");
        body(&Runtime::sim(seed))
    })
}

/// With `apart`, the path of the calling test, it runs that test again in a child process.
pub fn on_gpu(body: fn(&Runtime) -> Outcome, apart: Option<&str>) -> Outcome {
    const IN_CHILD: &str = "CUDAG_TEST_CHILD";
    // Shared, since the primary context would otherwise be destroyed and made again between tests.
    static GPU: OnceLock<cudag::Result<Runtime>> = OnceLock::new();
    let Some((_, name)) = apart.filter(|_| std::env::var_os(IN_CHILD).is_none()).and_then(|path| path.split_once("::"))
    else {
        return body(&GPU.get_or_init(Runtime::cuda).clone()?);
    };
    let mut child = std::process::Command::new(std::env::current_exe()?);
    let output = child.args([name, "--exact", "--ignored", "--nocapture"]).env(IN_CHILD, "1").output()?;
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    println!("{printed}");
    assert!(output.status.success() && printed.contains("1 passed"), "the child process ended with {}", output.status);
    Ok(())
}

pub const MODES: [Mode; 3] = [Mode::Serial, Mode::Events, Mode::Graph];

/// Every mode. Each is printed, so that a failure shows which it was.
pub fn modes() -> impl Iterator<Item = Mode> {
    MODES.into_iter().inspect(|mode| println!("in mode {mode}"))
}

/// How much to do: `sim` runs in an unoptimized build, and time on a GPU is scarce in other ways.
pub fn by_driver<T>(runtime: &Runtime, on_sim: T, on_gpu: T) -> T {
    if runtime.is_simulated() { on_sim } else { on_gpu }
}
