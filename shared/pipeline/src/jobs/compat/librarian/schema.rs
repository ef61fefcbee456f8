//! `schema generate`: a snapshot's list of fields, from a CREATE TABLE statement.

use serde::Serialize;

use crate::error::{ConfigError, Error};

const CONSTRAINTS: [&str; 7] = ["constraint", "primary", "unique", "check", "foreign", "exclude", "like"];
/// The most that an INT64 holds.
const MOST_DIGITS: u32 = 18;

#[derive(Debug, Default, Serialize)]
struct Field {
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    converted_type: Option<&'static str>,
    repetition_type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    scale: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    length: Option<u32>,
}

#[derive(Debug, PartialEq)]
enum Token {
    /// In lower case. A mark is a word of its own.
    Word(String),
    QuotedName(String),
    Text,
    Group(Vec<Token>),
}

impl Token {
    fn is(&self, word: &str) -> bool {
        matches!(self, Self::Word(own) if own == word)
    }

    fn name(&self) -> Option<&str> {
        if let Self::Word(name) | Self::QuotedName(name) = self { Some(name) } else { None }
    }

    fn members(&self) -> Option<&[Self]> {
        if let Self::Group(members) = self { Some(members) } else { None }
    }
}

/// As YAML.
pub fn fields_of(database: &str, statement: &str) -> Result<String, Error> {
    let invalid =
        |origin: &str, reason: &str| ConfigError::Invalid { origin: origin.to_owned(), reason: reason.to_owned() };
    if !database.eq_ignore_ascii_case("postgres") {
        return Err(invalid("--db", "only postgres is supported").into());
    }
    let fields = tokens(statement).and_then(|tokens| fields(&tokens));
    let fields = fields.ok_or_else(|| invalid("--query", "write it as CREATE TABLE name (column type, …)"))?;
    Ok(serde_norway::to_string(&fields).unwrap_or_default())
}

fn fields(statement: &[Token]) -> Option<Vec<Field>> {
    let is_table = statement.first()?.is("create") && statement.iter().take(4).any(|token| token.is("table"));
    let parts = statement.iter().find_map(Token::members).filter(|_| is_table)?.split(|token| token.is(","));
    let (constraints, columns): (Vec<_>, Vec<_>) =
        parts.partition(|part| part.first().is_some_and(|first| CONSTRAINTS.iter().any(|word| first.is(word))));
    let key = constraints
        .iter()
        .filter(|part| says(part, "primary", "key"))
        .find_map(|part| part.iter().find_map(Token::members));
    columns.into_iter().map(|column| field(column, key.unwrap_or_default())).collect()
}

fn field(column: &[Token], key: &[Token]) -> Option<Field> {
    let [name, kind, rest @ ..] = column else { return None };
    let (name, kind) = (name.name()?, kind.name()?);
    let numbers = rest.first().and_then(Token::members).unwrap_or_default().iter();
    let numbers: Vec<u32> = numbers.filter_map(|token| token.name()?.parse().ok()).collect();
    let is_array = rest.iter().take_while(|token| !token.is("default")).any(|token| token.is("[") || token.is("array"));
    let (mut scale, mut length) = (None, None);
    let (kind, converted_type) = match (kind, &numbers[..]) {
        _ if is_array => ("BYTE_ARRAY", Some("UTF8")),
        (
            "int" | "integer" | "smallint" | "bigint" | "int2" | "int4" | "int8" | "serial" | "smallserial"
            | "bigserial",
            _,
        ) => ("INT64", None),
        ("bool" | "boolean", _) => ("BOOLEAN", None),
        ("real" | "float4", _) => ("FLOAT", None),
        ("double" | "float" | "float8", _) => ("DOUBLE", None),
        ("timestamp" | "timestamptz", _) => ("INT64", Some("TIMESTAMP_MILLIS")),
        ("date", _) => ("INT32", Some("DATE")),
        ("decimal" | "numeric", [digits @ 1..=MOST_DIGITS, after_point @ ..]) => {
            (length, scale) = (Some(*digits), Some(after_point.first().copied().unwrap_or(0)));
            ("INT64", Some("DECIMAL"))
        }
        _ => ("BYTE_ARRAY", Some("UTF8")),
    };
    let is_required =
        says(rest, "not", "null") || says(rest, "primary", "key") || key.iter().any(|it| it.name() == Some(name));
    let repetition_type = if is_required { "REQUIRED" } else { "OPTIONAL" };
    Some(Field { name: name.to_owned(), kind, converted_type, repetition_type, scale, length })
}

fn says(tokens: &[Token], first: &str, second: &str) -> bool {
    tokens.windows(2).any(|pair| pair[0].is(first) && pair[1].is(second))
}

/// `None` if a quote, a comment or a parenthesis is not closed.
fn tokens(statement: &str) -> Option<Vec<Token>> {
    const DEEPEST: usize = 100;
    let (mut groups, mut rest) = (vec![Vec::new()], statement.trim_start_matches('\u{feff}').trim_start());
    while let Some(first) = rest.chars().next() {
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
        let (token, after) = match first {
            '-' if rest.starts_with("--") => (None, rest.split_once('\n').map_or("", |(_, after)| after)),
            '/' if rest.starts_with("/*") => (None, rest.split_once("*/")?.1),
            '(' if groups.len() < DEEPEST => {
                groups.push(Vec::new());
                (None, &rest[1..])
            }
            ')' => (Some(Token::Group(groups.pop()?)), &rest[1..]),
            '"' => quoted(rest, first).map(|(name, after)| (Some(Token::QuotedName(name)), after))?,
            '\'' => (Some(Token::Text), quoted(rest, first)?.1),
            _ => {
                let (word, after) =
                    rest.split_at(rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()).max(first.len_utf8()));
                (Some(Token::Word(word.to_ascii_lowercase())), after)
            }
        };
        groups.last_mut()?.extend(token);
        rest = after.trim_start();
    }
    groups.pop().filter(|_| groups.is_empty())
}

/// The text between the quotes, in which two of them stand for one, and what follows.
fn quoted(mut text: &str, quote: char) -> Option<(String, &str)> {
    let mut pieces = Vec::new();
    while let Some(inner) = text.strip_prefix(quote) {
        let (piece, after) = inner.split_once(quote)?;
        pieces.push(piece);
        text = after;
    }
    Some((pieces.join(&quote.to_string()), text))
}
