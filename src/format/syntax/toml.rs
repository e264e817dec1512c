//! TOML into a [`Tree`].
//!
//! The parser's own tree takes some tens of times the size of the text. So a long file is cut before `[[tasks]]`
//! headers, and parsed a piece at a time.

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use super::{Kind, Mistake, Tree, limits};
use crate::format::keys;

const PIECE_BYTES: usize = 1 << 18;

type Pair<'a> = (Spanned<DeString<'a>>, Spanned<DeValue<'a>>);

pub(in crate::format) fn toml(text: &str) -> Result<Tree, Mistake> {
    if text.len() > PIECE_BYTES
        && let Some(tree) = in_pieces(text)?
    {
        return Ok(tree);
    }
    let mut tree = Tree::default();
    let root = parse(text, 0)?;
    push(&mut tree, Spanned::new(0..0, DeValue::Table(root)), 0, 0)?;
    Ok(tree)
}

/// Whether every piece of `text` is within the limit.
pub(in crate::format) fn toml_fits(text: &str) -> bool {
    let mut cuts =
        std::iter::successors(Some((0, 0)), |&(_, end)| (end < text.len()).then(|| (end, cut(text, end, end))));
    cuts.all(|(start, end)| end - start <= limits::TOML_BYTES)
}

/// Where the piece from `start` ends, when it must reach well past `least`.
fn cut(text: &str, start: usize, least: usize) -> usize {
    let from = text.ceil_char_boundary(least + PIECE_BYTES.max(least - start));
    text[from..].find("\n[[tasks]]").map_or(text.len(), |at| from + at + 1)
}

/// `None` when the pieces do not stand alone, as when one adds to another's `buffers`.
fn in_pieces(text: &str) -> Result<Option<Tree>, Mistake> {
    let mut tree = Tree::default();
    let root = tree.push(Kind::Table, 0, "")?;
    tree.push(Kind::Text, 0, "tasks")?;
    let list = tree.push(Kind::List, 0, "")?;
    let mut others = Vec::<(usize, Pair<'_>)>::new();
    let (mut start, mut end) = (0, cut(text, 0, 0));
    while start < text.len() {
        let piece = match parse(&text[start..end], start) {
            // The cut fell inside a string.
            Err(mistake) if end < text.len() && mistake.at + 1 >= end => {
                end = cut(text, start, end);
                continue;
            }
            parsed => parsed?,
        };
        for (key, value) in piece {
            if key.get_ref() == "tasks" && value.get_ref().is_array() {
                let DeValue::Array(tasks) = value.into_inner() else { continue };
                tasks.into_iter().try_for_each(|task| push(&mut tree, task, start, 2))?;
            } else if others.len() < keys::GRAPH.keys.len() && others.iter().all(|(_, (other, _))| *other != key) {
                others.push((start, (key, value)));
            } else {
                return Ok(None);
            }
        }
        (start, end) = (end, cut(text, end, end));
    }
    if tree.entries.len() == list + 1 {
        return Ok(None);
    }
    tree.close(list);
    others.into_iter().try_for_each(|(offset, pair)| push_pair(&mut tree, pair, offset, 1))?;
    tree.close(root);
    Ok(Some(tree))
}

/// `offset` is where `piece` starts in the file.
fn parse(piece: &str, offset: usize) -> Result<DeTable<'_>, Mistake> {
    if piece.len() > limits::TOML_BYTES {
        return Err(Mistake::new(offset, limits::toml_too_long()));
    }
    check_nesting(piece, offset)?;
    DeTable::parse(piece).map(Spanned::into_inner).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let message = match error.message() {
            "duplicate key" => format!("the key `{}` is repeated", piece.get(span.clone()).unwrap_or_default()),
            cause => format!("this is not valid TOML: {cause}"),
        };
        Mistake::new(offset + span.start, message)
    })
}

/// The parser limits brackets and dotted keys each by itself, but together they can still overflow its stack.
fn check_nesting(piece: &str, offset: usize) -> Result<(), Mistake> {
    // The depth just inside each open bracket.
    let (mut open, mut depth) = (Vec::new(), 0);
    for token in toml_parser::Source::new(piece).lex() {
        match token.kind() {
            TokenKind::Dot => depth += 1,
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => {
                depth += 1;
                open.push(depth);
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => _ = open.pop(),
            TokenKind::Comma | TokenKind::Newline => depth = open.last().copied().unwrap_or(0),
            _ => {}
        }
        if depth > limits::NESTING {
            return Err(Mistake::new(offset + token.span().start(), limits::too_deep()));
        }
    }
    Ok(())
}

fn push_pair(tree: &mut Tree, (key, value): Pair<'_>, offset: usize, depth: usize) -> Result<(), Mistake> {
    tree.push(Kind::Text, offset + key.span().start, key.get_ref())?;
    push(tree, value, offset, depth)
}

fn push(tree: &mut Tree, value: Spanned<DeValue<'_>>, offset: usize, depth: usize) -> Result<(), Mistake> {
    let at = offset + value.span().start;
    match value.into_inner() {
        DeValue::Array(_) | DeValue::Table(_) if depth == limits::NESTING => Err(Mistake::new(at, limits::too_deep())),
        DeValue::Array(items) => {
            let list = tree.push(Kind::List, at, "")?;
            items.into_iter().try_for_each(|item| push(tree, item, offset, depth + 1))?;
            tree.close(list);
            Ok(())
        }
        DeValue::Table(pairs) => {
            let table = tree.push(Kind::Table, at, "")?;
            let mut pairs = Vec::from_iter(pairs);
            pairs.sort_by_key(|(key, _)| key.span().start);
            pairs.into_iter().try_for_each(|pair| push_pair(tree, pair, offset, depth + 1))?;
            tree.close(table);
            Ok(())
        }
        DeValue::String(text) => tree.push(Kind::Text, at, &text).map(drop),
        DeValue::Integer(integer) => tree.push(Kind::Number, at, &integer.to_string()).map(drop),
        DeValue::Float(float) => tree.push(Kind::Number, at, float.as_str()).map(drop),
        DeValue::Boolean(value) => tree.push(Kind::Bool, at, &value.to_string()).map(drop),
        DeValue::Datetime(date) => tree.push(Kind::Text, at, &date.to_string()).map(drop),
    }
}
