//! The one thing that is read from PTX: how many parameters a kernel has.
//!
//! The driver tells that only by refusing an index, which compute-sanitizer reports as an error.

/// `None` where the text has no such entry.
pub(super) fn parameter_count(ptx: &str, entry: &str) -> Option<usize> {
    let code = without_comments(ptx);
    let is_name = |c: char| c.is_alphanumeric() || "_$%".contains(c);
    let after_name = |rest| str::trim_start(rest).strip_prefix(entry).filter(|rest| !rest.starts_with(is_name));
    let header = code.split(".entry").skip(1).find_map(after_name)?;
    let list = header.trim_start().strip_prefix('(').and_then(|rest| rest.split(')').next());
    Some(list.unwrap_or_default().matches(".param").count())
}

fn without_comments(mut ptx: &str) -> String {
    let mut code = String::with_capacity(ptx.len());
    while let Some((before, rest)) = ptx.split_once('/') {
        let end = if rest.starts_with('/') { Some("\n") } else { rest.starts_with('*').then_some("*/") };
        code += before;
        code.push(' ');
        ptx = end.map_or(rest, |end| rest[1..].split_once(end).map_or("", |(_, after)| after));
    }
    code + ptx
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_counted_for_the_named_entry_and_not_in_comments() {
        let ptx = "// .entry add(.param .u8 old)
            .entry add_all(.param .u64 a) { ret; }
            .visible .entry add ( .param .u64 a, /* (was) .param .u8 b, */
                .param .align 8 .b8 c[24] // .param
            ) { ld.param.u64 %rd1, [a]; }
            .entry bare { call f, (.param x); }";
        let counts = ["add", "add_all", "bare", "ad"].map(|entry| parameter_count(ptx, entry));
        assert_eq!(counts, [Some(2), Some(1), Some(0), None]);
    }
}
