//! Regular expressions as Debezium's and Kafka Connect's properties hold them.
//!
//! The engine never backtracks and its programs are capped in size, so matching takes time in proportion to the text.

use regex_lite::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// It matches a whole text, or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Expression {
    text: String,
    whole: Regex,
    anywhere: Regex,
}

impl Expression {
    /// The error says what is wrong with it.
    pub fn new(text: &str) -> Result<Self, String> {
        if ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|opening| text.contains(opening)) {
            return Err(format!("`{text:.200}` looks ahead or behind, which tidegate's regular expressions cannot"));
        }
        // A counted repeat is compiled once for each count.
        let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit((128 << 10) + 400 * text.len()).build();
        match compile(text).and_then(|anywhere| Ok((anywhere, compile(&format!("^(?:{text})$"))?))) {
            Ok((anywhere, whole)) => Ok(Self { text: text.to_owned(), whole, anywhere }),
            Err(cause) => Err(format!("`{text:.200}` is not a regular expression, or repeats too often: {cause}")),
        }
    }

    /// As Debezium matches the names of tables and columns.
    pub fn ignoring_case(text: &str) -> Result<Self, String> {
        Self::new(&format!("(?i){text}")).map_err(|reason| reason.replacen("(?i)", "", 1))
    }

    /// The items of a list. A comma within brackets, or after a backslash, is part of its item.
    pub fn split_list(list: &str) -> Vec<String> {
        let mut items = Vec::new();
        let mut item = String::new();
        let mut depth = 0_usize;
        let mut characters = list.chars();
        while let Some(character) = characters.next() {
            match character {
                ',' if depth == 0 => items.push(std::mem::take(&mut item)),
                '\\' => match characters.next() {
                    Some(',') => item.push(','),
                    escaped => item.extend([character].into_iter().chain(escaped)),
                },
                _ => {
                    depth += usize::from("([{".contains(character));
                    depth = depth.saturating_sub(usize::from(")]}".contains(character)));
                    item.push(character);
                }
            }
        }
        items.push(item);
        items.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect()
    }

    pub fn matches(&self, text: &str) -> bool {
        self.whole.is_match(text)
    }

    /// `replacement` is written as for Java: `$1`, `${name}`, and a backslash before what is meant as it is.
    pub fn rewriting(self, replacement: &str) -> Result<Rewrite, String> {
        let mut pieces = Vec::new();
        let mut rest = replacement;
        while let Some(first) = rest.chars().next() {
            rest = &rest[first.len_utf8()..];
            pieces.push(match first {
                '$' => Piece::Group(self.take_group(&mut rest).ok_or_else(|| {
                    format!("`{replacement:.200}` refers to a group that `{:.200}` does not have", self.text)
                })?),
                '\\' => {
                    let escaped =
                        rest.chars().next().ok_or_else(|| format!("`{replacement:.200}` ends in a backslash"))?;
                    rest = &rest[escaped.len_utf8()..];
                    Piece::Character(escaped)
                }
                _ => Piece::Character(first),
            });
        }
        Ok(Rewrite { expression: self, pieces })
    }

    /// Java takes as many digits as still name a group.
    fn take_group(&self, rest: &mut &str) -> Option<usize> {
        if let Some((name, after)) = rest.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
            *rest = after;
            return self.whole.capture_names().position(|known| known == Some(name));
        }
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count().min(4);
        let group_of = |length: usize| rest[..length].parse().ok().filter(|group| *group < self.whole.captures_len());
        let (length, group) = (1..=digits).rev().find_map(|length| Some((length, group_of(length)?)))?;
        *rest = &rest[length..];
        Some(group)
    }
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
    }
}

impl From<Expression> for String {
    fn from(expression: Expression) -> Self {
        expression.text
    }
}

/// An expression, and what a text that matches it becomes.
#[derive(Clone, Debug)]
pub struct Rewrite {
    expression: Expression,
    pieces: Vec<Piece>,
}

#[derive(Clone, Debug)]
enum Piece {
    Character(char),
    Group(usize),
}

impl Rewrite {
    /// `None` if `text` does not match. Like Connect, it then replaces the first match, which may be a shorter one.
    pub fn apply(&self, text: &str) -> Option<String> {
        let groups = self.expression.anywhere.captures(text).filter(|_| self.expression.matches(text))?;
        let mut rewritten = String::new();
        for piece in &self.pieces {
            match piece {
                Piece::Character(character) => rewritten.push(*character),
                Piece::Group(group) => rewritten.push_str(groups.get(*group).map_or("", |found| found.as_str())),
            }
        }
        Some(rewritten + &text[groups.get(0)?.end()..])
    }
}

/// An include list and an exclude list. With no include list, every name is included.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NameLists {
    pub include: Vec<Expression>,
    pub exclude: Vec<Expression>,
}

impl NameLists {
    pub fn is_empty(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    pub fn allow(&self, name: &str) -> bool {
        let has = |list: &[Expression]| list.iter().any(|expression| expression.matches(name));
        (self.include.is_empty() || has(&self.include)) && !has(&self.exclude)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_is_read_as_java_reads_it() {
        let rewrite = |replacement| Expression::new(r"(?<db>\w+)\.(.*)")?.rewriting(replacement);
        assert_eq!(rewrite(r"$2_x.${db}$10\$1").unwrap().apply("app.t").as_deref(), Some("t_x.appapp0$1"));
        assert_eq!(rewrite("$1").unwrap().apply("no dot"), None);
        for wrong in ["$3", "$", "${other}", "x\\"] {
            assert!(rewrite(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_list_is_split_only_between_its_expressions() {
        assert_eq!(Expression::split_list(r" a\.b, t{1,2},x\,y,,[,\]]"), [r"a\.b", "t{1,2}", "x,y", r"[,\]]"]);
    }

    #[test]
    fn what_would_hang_a_backtracking_engine_ends_or_is_refused() {
        assert!(!Expression::new("(a+)+(a*)*b").unwrap().matches(&"a".repeat(10_000)));
        for refused in ["((a{1000}){1000}){1000}", r"(a)\1", "(?!a).*", "a)|(b", &"(".repeat(100_000)] {
            assert!(Expression::new(refused).is_err());
        }
    }
}
