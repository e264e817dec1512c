//! TOML into a [`Tree`].

use toml::de::{DeTable, DeValue};

use super::{Kind, Mistake, Tree, limits};

pub(in crate::format) fn toml(text: &str) -> Result<Tree, Mistake> {
    if text.len() > limits::TOML_BYTES {
        let limit = limits::TOML_BYTES >> 20;
        return Err(Mistake::new(0, format!("it is larger than the limit of {limit} MiB for TOML; use JSON")));
    }
    let root = DeTable::parse(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let message = match error.message() {
            "duplicate key" => format!("the key `{}` is repeated", text.get(span.clone()).unwrap_or_default()),
            cause if cause.contains("recurs") => limits::too_deep(),
            cause => format!("this is not valid TOML: {cause}"),
        };
        Mistake::new(span.start, message)
    })?;
    let mut tree = Tree::default();
    push(&mut tree, DeValue::Table(root.into_inner()), 0, 0)?;
    Ok(tree)
}

fn push(tree: &mut Tree, value: DeValue<'_>, at: usize, depth: usize) -> Result<(), Mistake> {
    match value {
        DeValue::Array(_) | DeValue::Table(_) if depth == limits::NESTING => Err(Mistake::new(at, limits::too_deep())),
        DeValue::Array(items) => {
            let list = tree.push(Kind::List, at, "")?;
            for item in items {
                let at = item.span().start;
                push(tree, item.into_inner(), at, depth + 1)?;
            }
            tree.close(list);
            Ok(())
        }
        DeValue::Table(pairs) => {
            let table = tree.push(Kind::Table, at, "")?;
            let mut pairs = Vec::from_iter(pairs);
            pairs.sort_by_key(|(key, _)| key.span().start);
            for (key, value) in pairs {
                tree.push(Kind::Text, key.span().start, key.get_ref())?;
                let at = value.span().start;
                push(tree, value.into_inner(), at, depth + 1)?;
            }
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
