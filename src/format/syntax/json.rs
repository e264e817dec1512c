//! JSON, with comments and trailing commas, into a [`Tree`].

use jsonc_parser::tokens::Token;
use jsonc_parser::{Scanner, ScannerOptions};

use super::{Kind, Mistake, Tree, limits};

pub(in crate::format) fn json(text: &str) -> Result<Tree, Mistake> {
    let mut parser = Parser { scanner: Scanner::new(text, &ScannerOptions::default()), tree: Tree::default() };
    let first = parser.next()?;
    parser.value(first, 0)?;
    match parser.next()? {
        None => Ok(parser.tree),
        extra => Err(parser.unexpected("the end of the file", extra)),
    }
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    tree: Tree,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Result<Option<Token<'a>>, Mistake> {
        loop {
            match self.scanner.scan() {
                Ok(Some(Token::CommentLine(_) | Token::CommentBlock(_))) => {}
                Ok(token) => return Ok(token),
                Err(error) => {
                    let cause = error.kind().to_string().to_lowercase();
                    return Err(Mistake::new(error.range().start, format!("this is not valid JSON: {cause}")));
                }
            }
        }
    }

    fn value(&mut self, token: Option<Token<'a>>, depth: usize) -> Result<(), Mistake> {
        let (kind, text) = match &token {
            Some(Token::OpenBrace) => return self.children(Kind::Table, Token::CloseBrace, depth),
            Some(Token::OpenBracket) => return self.children(Kind::List, Token::CloseBracket, depth),
            Some(Token::String(text)) => (Kind::Text, &**text),
            Some(Token::Number(text)) => (Kind::Number, *text),
            Some(Token::Boolean(value)) => (Kind::Bool, if *value { "true" } else { "false" }),
            Some(Token::Null) => (Kind::Null, "null"),
            _ => return Err(self.unexpected("a value", token)),
        };
        self.tree.push(kind, self.scanner.token_start(), text).map(drop)
    }

    fn children(&mut self, kind: Kind, close: Token<'a>, depth: usize) -> Result<(), Mistake> {
        if depth == limits::NESTING {
            return Err(Mistake::new(self.scanner.token_start(), limits::too_deep()));
        }
        let parent = self.tree.push(kind, self.scanner.token_start(), "")?;
        let mut token = self.next()?;
        while token.as_ref() != Some(&close) {
            if kind == Kind::Table {
                let Some(Token::String(key)) = &token else { return Err(self.unexpected("a key in quotes", token)) };
                self.tree.push(Kind::Text, self.scanner.token_start(), key)?;
                token = match self.next()? {
                    Some(Token::Colon) => self.next()?,
                    other => return Err(self.unexpected("`:`", other)),
                };
            }
            self.value(token, depth + 1)?;
            token = match self.next()? {
                Some(Token::Comma) => self.next()?,
                Some(other) if other == close => break,
                other => return Err(self.unexpected(&format!("`,` or `{}`", close.as_str()), other)),
            };
        }
        self.tree.close(parent);
        Ok(())
    }

    fn unexpected(&self, expected: &str, token: Option<Token<'_>>) -> Mistake {
        let (at, found) = match token {
            Some(token) => (self.scanner.token_start(), format!("`{}`", token.as_str())),
            None => (self.scanner.file_text().trim_end().len(), "the end of the file".to_owned()),
        };
        Mistake::new(at, format!("this is not valid JSON: expected {expected}, found {found}"))
    }
}
