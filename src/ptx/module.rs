//! A module's items and their statements, as ranges of tokens. Nothing here knows what an instruction means.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::Reason;
use super::tokens::{Span, is_name, modifiers, stem, tokens, type_bits};

/// A range of a module's tokens.
pub(super) type Tokens = Range<usize>;

/// What a module says that it needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Header {
    /// Of the PTX ISA: major and minor.
    pub version: (u32, u32),
    /// The 90 of `sm_90a`.
    pub target: u32,
    /// The `a` of `sm_90a`.
    pub suffix: Option<char>,
}

#[derive(Debug)]
pub(crate) struct Module {
    pub(super) text: Arc<str>,
    pub(super) spans: Vec<Span>,
    pub header: Header,
    /// A setting that changes the meaning of all its code, such as `debug`.
    pub(super) setting: Option<String>,
    pub(super) items: Vec<Item>,
    /// The items that declare or define each name.
    names: HashMap<String, Vec<usize>>,
}

/// A function or a variable at the top of a module.
#[derive(Debug)]
pub(super) struct Item {
    pub tokens: Tokens,
    /// `None` for a variable.
    pub function: Option<Function>,
}

impl Item {
    /// Empty unless it defines a function.
    pub fn body(&self) -> &[Statement] {
        self.function.as_ref().and_then(|function| function.body.as_deref()).unwrap_or_default()
    }
}

#[derive(Debug)]
pub(super) struct Function {
    pub is_entry: bool,
    pub name: usize,
    /// Between the parentheses.
    pub params: Tokens,
    /// Between those and the body.
    pub directives: Tokens,
    /// Between the braces. `None` where it is only declared.
    pub body: Option<Vec<Statement>>,
}

#[derive(Clone, Debug)]
pub(super) struct Statement {
    pub form: Form,
    /// With its guard and its semicolon.
    pub tokens: Tokens,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Brace,
    Label,
    /// `.loc`, which only debuggers read.
    Location,
    Directive,
    /// With the token of its opcode.
    Instruction(usize),
}

/// One parameter of an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Param {
    pub name: String,
    /// Such as `f32`; `b8` for a struct.
    pub ty: String,
    pub bytes: usize,
    pub align: usize,
}

impl Module {
    pub fn read(text: Arc<str>) -> Result<Self, Reason> {
        let unreadable = |text: &str, at: usize| {
            let line = 1 + text.as_bytes()[..at].iter().filter(|&&byte| byte == b'\n').count();
            format!("line {line} of its PTX is not understood")
        };
        let spans = tokens(&text).collect::<Result<_, _>>().map_err(|at| unreadable(&text, at))?;
        let mut module =
            Self { text, spans, header: Header::default(), setting: None, items: Vec::new(), names: HashMap::new() };
        let mut at = 0;
        while at < module.spans.len() {
            at = module.read_top(at).ok_or_else(|| unreadable(&module.text, module.spans[at].start))?;
        }
        Ok(module)
    }

    pub fn has_entry(&self, name: &str) -> bool {
        self.entry(name).is_some()
    }

    /// `None` where it has no such entry, or a parameter's size is not known.
    pub fn params(&self, entry: &str) -> Option<Vec<Param>> {
        let list = Vec::from_iter(self.words(self.entry(entry)?.1.params.clone()));
        list.split(|&token| token == ",").filter(|param| !param.is_empty()).map(read_param).collect()
    }

    /// The item that defines an entry.
    pub(super) fn entry(&self, name: &str) -> Option<(usize, &Function)> {
        self.definition(name).filter(|(_, function)| function.is_entry)
    }

    pub(super) fn definition(&self, name: &str) -> Option<(usize, &Function)> {
        let mut functions = self.named(name).iter().filter_map(|&at| Some((at, self.items[at].function.as_ref()?)));
        functions.find(|(_, function)| function.body.is_some())
    }

    pub(super) fn named(&self, name: &str) -> &[usize] {
        self.names.get(name).map_or(&[], Vec::as_slice)
    }

    /// Those of `tokens` that name an item. `body` has the statements among them: a kernel may be called `add`, and
    /// an opcode does not name it.
    pub(super) fn symbols(&self, tokens: Tokens, body: &[Statement]) -> impl Iterator<Item = usize> {
        tokens.filter(|&at| is_name(self.token(at)) && !self.named(stem(self.token(at))).is_empty()).filter(
            move |&at| {
                let statement = body.get(body.partition_point(|statement| statement.tokens.end <= at));
                statement.is_none_or(|statement| statement.form != Form::Instruction(at))
            },
        )
    }

    /// Empty past the last one.
    pub(super) fn token(&self, at: usize) -> &str {
        self.spans.get(at).map_or("", |span| &self.text[span.clone()])
    }

    pub(super) fn words(&self, tokens: Tokens) -> impl Iterator<Item = &str> + Clone {
        tokens.map(|at| self.token(at))
    }

    /// From the first of these tokens to the last.
    pub(super) fn span(&self, tokens: &Tokens) -> Span {
        if tokens.is_empty() { 0..0 } else { self.spans[tokens.start].start..self.spans[tokens.end - 1].end }
    }

    /// Reads one directive or item, and gives the token after it.
    fn read_top(&mut self, at: usize) -> Option<usize> {
        match self.token(at) {
            ".version" => {
                let (major, minor) = self.token(at + 1).split_once('.')?;
                self.header.version = (major.parse().ok()?, minor.parse().ok()?);
                Some(at + 2)
            }
            ".target" => {
                let target = self.token(at + 1).strip_prefix("sm_")?;
                let number = target.trim_end_matches(['a', 'f']);
                (self.header.target, self.header.suffix) =
                    (number.parse().ok()?, target[number.len()..].chars().next());
                let mut next = at + 2;
                while self.token(next) == "," {
                    let option = self.token(next + 1).to_owned();
                    if !option.starts_with("texmode") {
                        self.setting = Some(option);
                    }
                    next += 2;
                }
                Some(next)
            }
            ".address_size" => (self.token(at + 1) == "64").then_some(at + 2),
            ".file" => Some(self.next_line(at)),
            ".section" => self.past_closing(at + 2, "{", "}"),
            ".pragma" | ".alias" => {
                self.setting = Some(self.token(at).to_owned());
                self.past_semicolon(at)
            }
            _ => self.read_item(at),
        }
    }

    fn read_item(&mut self, start: usize) -> Option<usize> {
        const LINKAGES: [&str; 4] = [".visible", ".extern", ".weak", ".common"];
        const SPACES: [&str; 4] = ["global", "const", "shared", "tex"];
        let kind = (start..).find(|&at| !LINKAGES.contains(&self.token(at)))?;
        let (end, function, names) = if matches!(self.token(kind), ".entry" | ".func") {
            let (end, function) = self.read_function(kind)?;
            let names = vec![function.name];
            (end, Some(function), names)
        } else {
            modifiers(self.token(kind)).next().filter(|space| SPACES.contains(space))?;
            let end = self.past_semicolon(kind)?;
            (
                end,
                None,
                (kind..end).take_while(|&at| self.token(at) != "=").filter(|&at| is_name(self.token(at))).collect(),
            )
        };
        for name in names {
            self.names.entry(self.token(name).to_owned()).or_default().push(self.items.len());
        }
        self.items.push(Item { tokens: start..end, function });
        Some(end)
    }

    fn read_function(&self, kind: usize) -> Option<(usize, Function)> {
        let past_list = |at: usize| if self.token(at) == "(" { self.past_closing(at, "(", ")") } else { Some(at) };
        let name = past_list(kind + 1).filter(|&name| is_name(self.token(name)))?;
        let after_params = past_list(name + 1)?;
        let params = if after_params > name + 1 { name + 2..after_params - 1 } else { after_params..after_params };
        let opening = (after_params..self.spans.len()).find(|&at| matches!(self.token(at), "{" | ";"))?;
        let (end, body) = if self.token(opening) == ";" {
            (opening + 1, None)
        } else {
            self.read_body(opening + 1).map(|(end, body)| (end, Some(body)))?
        };
        Some((
            end,
            Function { is_entry: self.token(kind) == ".entry", name, params, directives: after_params..opening, body },
        ))
    }

    /// Reads up to the brace that closes a body, and gives the token after that.
    fn read_body(&self, mut at: usize) -> Option<(usize, Vec<Statement>)> {
        let (mut body, mut depth) = (Vec::new(), 0usize);
        loop {
            let (form, end) = match self.token(at) {
                "}" if depth == 0 => return Some((at + 1, body)),
                brace @ ("{" | "}") => {
                    depth = if brace == "{" { depth + 1 } else { depth - 1 };
                    (Form::Brace, at + 1)
                }
                ".loc" => (Form::Location, self.next_line(at)),
                "@" => {
                    let opcode = at + 2 + usize::from(self.token(at + 1) == "!");
                    (Form::Instruction(opcode), self.past_semicolon(opcode + 1)?)
                }
                word if word.starts_with('.') => (Form::Directive, self.past_semicolon(at)?),
                word if is_name(word) && self.token(at + 1) == ":" => (Form::Label, at + 2),
                word if is_name(word) => (Form::Instruction(at), self.past_semicolon(at)?),
                ";" => (Form::Brace, at + 1),
                _ => return None,
            };
            body.push(Statement { form, tokens: at..end });
            at = end;
        }
    }

    fn past_semicolon(&self, from: usize) -> Option<usize> {
        (from..self.spans.len()).find(|&at| self.token(at) == ";").map(|at| at + 1)
    }

    /// The token after the one that closes the bracket at `from`.
    fn past_closing(&self, from: usize, opening: &str, closing: &str) -> Option<usize> {
        let mut depth = 0usize;
        for at in from..self.spans.len() {
            depth += usize::from(self.token(at) == opening);
            depth = depth.checked_sub(usize::from(self.token(at) == closing))?;
            if depth == 0 {
                return (at > from).then_some(at + 1);
            }
        }
        None
    }

    /// The first token after a directive that has no semicolon, and ends with its line.
    fn next_line(&self, from: usize) -> usize {
        let ends = |&at: &usize| {
            self.text[self.spans[at - 1].end..self.spans[at].start].contains('\n') || self.token(at).starts_with('.')
        };
        let is_code = |&at: &usize| matches!(self.token(at), ";" | "{" | "}");
        match (from + 1..self.spans.len()).find(|at| ends(at) || is_code(at)) {
            // Code on the same line cannot be told from the directive's own words, so reading fails there.
            Some(at) if !ends(&at) => from + 1,
            found => found.unwrap_or(self.spans.len()),
        }
    }
}

/// Reads `.param .align 8 .b8 name[24]`, or `.param .u64 .ptr .global .align 4 name`.
pub(super) fn read_param(tokens: &[&str]) -> Option<Param> {
    let name = tokens.iter().position(|token| is_name(token))?;
    let words = tokens[..name].iter().flat_map(|token| token.split('.')).filter(|word| !word.is_empty());
    // What follows `.ptr` describes the memory that it points to.
    let own: Vec<_> = words.take_while(|&word| word != "ptr").collect();
    let (ty, bits) = own.iter().find_map(|&word| Some((word, type_bits(word)?)))?;
    if !own.iter().all(|&word| matches!(word, "param" | "align") || word == ty || word.parse::<u32>().is_ok()) {
        return None;
    }
    let count = match tokens[name + 1..] {
        [] => 1,
        ["[", count, "]"] => count.parse::<u16>().ok()?.into(),
        _ => return None,
    };
    let align = match own.iter().position(|&word| word == "align") {
        Some(at) => own.get(at + 1)?.parse::<u16>().ok()?.into(),
        None => bits / 8,
    };
    let param = Param { name: tokens[name].to_owned(), ty: ty.to_owned(), bytes: count * (bits / 8), align };
    align.is_power_of_two().then_some(param)
}
