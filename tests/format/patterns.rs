use cudag::{Dag, Format, Pattern};

fn size(pattern: Pattern, width: usize, steps: usize) -> (usize, usize, f64) {
    let summary = pattern.build(width, steps, 25.0).unwrap().check().unwrap();
    (summary.tasks, summary.edges, summary.critical_path_us)
}

#[test]
fn each_pattern_has_its_shape() {
    assert_eq!(size(Pattern::Chains, 8, 32), (256, 8 * 31, 800.0));
    assert_eq!(size(Pattern::Stencil, 4, 64), (256, 10 * 63, 1600.0));
    assert_eq!(size(Pattern::Butterfly, 8, 32), (256, 16 * 31, 800.0));
    assert_eq!(size(Pattern::AllToAll, 8, 32), (256, 64 * 31, 800.0));
    assert_eq!(size(Pattern::Tree, 8, 7), (8 + 4 + 2 + 1 + 2 + 4 + 8, 28, 175.0));
    assert_eq!(size(Pattern::Cholesky, 3, 1), (10, 12, 3.0 * 60.0 + 4.0 * 25.0));
    assert_eq!(size(Pattern::Cholesky, 12, 0).0, 364);
}

#[test]
fn every_pattern_is_valid_and_the_same_each_time_at_any_width() {
    for &pattern in Pattern::ALL {
        assert_eq!(pattern.to_string().parse::<Pattern>().unwrap(), pattern);
        for width in 1..=9 {
            let text = || pattern.build(width, 10, 2.5).unwrap().to_text(Format::Json).unwrap();
            let toml = Dag::parse(&text(), Format::Json).unwrap().to_text(Format::Toml).unwrap();
            assert_eq!(Dag::parse(&toml, Format::Toml).unwrap().to_text(Format::Json).unwrap(), text());
        }
    }
}

#[test]
fn json_has_one_task_a_line() {
    let expected = r#"{"version": 1, "name": "chains-1x2", "tasks": [
{"name": "t0_0", "after": [], "spin": {"us": 5.0}},
{"name": "t1_0", "after": ["t0_0"], "spin": {"us": 5.0}}
]}
"#;
    assert_eq!(Pattern::Chains.build(1, 2, 5.0).unwrap().to_text(Format::Json).unwrap(), expected);
}

#[test]
fn sizes_past_the_limits_are_refused() {
    for &pattern in Pattern::ALL {
        for (width, steps) in [(usize::MAX, usize::MAX), (4_000_000, 2), (0, 1)] {
            assert!(pattern.build(width, steps, 1.0).is_err(), "{pattern} {width} x {steps}");
        }
        assert!(pattern.build(2, 2, f64::NAN).is_err());
    }
    assert!(Pattern::AllToAll.build(10_000, 2, 1.0).unwrap_err().to_string().contains("32000000 edges"));
    assert!("stencl".parse::<Pattern>().unwrap_err().to_string().contains("did you mean `stencil`?"));
}
