//! `x[2..5]`: a buffer's name and a range of its elements.

use super::number;

/// The start and the end, where they are given.
type Bounds = [Option<usize>; 2];

/// The name, and the bounds or what is wrong with them. `None` when `text` does not end in brackets.
///
/// A name may hold brackets itself, so the caller first looks `text` up whole.
pub(super) fn split(text: &str) -> Option<(&str, Result<Bounds, &'static str>)> {
    let (name, range) = text.trim_end().strip_suffix(']')?.rsplit_once('[')?;
    Some((name, bounds(range)))
}

fn bounds(range: &str) -> Result<Bounds, &'static str> {
    if range.contains("..=") || range.contains("...") {
        return Err("a range leaves out its end, and is written with two dots, as in `[0..16]`");
    }
    let parts = range.split_once("..").or_else(|| range.split_once(':'));
    let (start, end) = parts.ok_or("a range is written `[start..end]`, and either may be left out")?;
    let bound = |text: &str| match text.trim() {
        "" => Ok(None),
        text => (number::integer(&text.replace('_', "")).and_then(|bound| bound.try_into().ok()).map(Some))
            .ok_or("its bounds must be whole numbers, from 0 to the buffer's length"),
    };
    Ok([bound(start)?, bound(end)?])
}

/// Spells a range so that it is not also the name of another buffer.
pub(super) fn join(name: &str, start: usize, end: usize, is_a_name: impl Fn(&str) -> bool) -> String {
    let mut text = format!("{name}[{start}..{end}]");
    while is_a_name(&text) {
        text.insert(text.len() - 1, ' ');
    }
    text
}
