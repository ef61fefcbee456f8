//! Raw BSON to Extended JSON, with no document tree, in each of the dialects that readers expect.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use bson::{RawBsonRef, RawDocument};
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use crate::limits::DEEPEST_DOCUMENT;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Keeps every type.
    Canonical,
    Relaxed,
    /// The form from before the specification, which Debezium still uses for documents.
    Legacy,
}

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    mode: Mode,
    comma: &'static str,
    /// Spaces, escapes and numbers as MongoDB's Java driver writes them.
    is_java: bool,
}

const LAST_MILLISECOND_OF_9999: i64 = 253_402_300_799_999;

impl Dialect {
    pub const CANONICAL: Self = Self { mode: Mode::Canonical, comma: ",", is_java: false };
    pub const RELAXED: Self = Self { mode: Mode::Relaxed, comma: ",", is_java: false };

    pub const fn java(mode: Mode, comma: &'static str) -> Self {
        Self { mode, comma, is_java: true }
    }

    /// `None` for BSON that is malformed, or that holds a string which is not UTF-8.
    pub fn write_document(self, out: &mut Vec<u8>, document: &[u8]) -> Option<()> {
        self.write_value(out, RawBsonRef::Document(RawDocument::from_bytes(document).ok()?))
    }

    /// Writes the value of a document's first field.
    pub fn write_id(self, out: &mut Vec<u8>, document: &[u8]) -> Option<()> {
        self.write_value(out, RawDocument::from_bytes(document).ok()?.iter().next()?.ok()?.1)
    }

    pub fn write_value(self, out: &mut Vec<u8>, value: RawBsonRef<'_>) -> Option<()> {
        Writer { out, dialect: self, depth: 0 }.value(value)
    }

    pub fn render(self, value: RawBsonRef<'_>) -> Option<String> {
        let mut out = Vec::new();
        self.write_value(&mut out, value)?;
        String::from_utf8(out).ok()
    }
}

pub fn is_too_deep(document: &[u8]) -> bool {
    let mut writer = Writer { out: &mut Vec::new(), dialect: Dialect::RELAXED, depth: 0 };
    RawDocument::from_bytes(document).ok().and_then(|document| writer.members(document, true));
    writer.depth > DEEPEST_DOCUMENT
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    dialect: Dialect,
    depth: usize,
}

impl Writer<'_> {
    fn value(&mut self, value: RawBsonRef<'_>) -> Option<()> {
        use Mode::{Canonical, Legacy, Relaxed};
        match (value, self.dialect.mode) {
            (RawBsonRef::String(text), _) => self.string(text),
            (RawBsonRef::Document(document), _) => self.members(document, true)?,
            (RawBsonRef::Array(array), _) => self.members(RawDocument::from_bytes(array.as_bytes()).ok()?, false)?,
            (RawBsonRef::Boolean(is_true), _) => self.raw(if is_true { "true" } else { "false" }),
            (RawBsonRef::Null, _) => self.raw("null"),
            (RawBsonRef::Int32(number), Canonical) => self.tagged("$numberInt", itoa::Buffer::new().format(number)),
            (RawBsonRef::Int32(number), _) => self.raw(itoa::Buffer::new().format(number)),
            (RawBsonRef::Int64(number), Relaxed) => self.raw(itoa::Buffer::new().format(number)),
            (RawBsonRef::Int64(number), _) => self.tagged("$numberLong", itoa::Buffer::new().format(number)),
            (RawBsonRef::Double(number), mode) => match double(number) {
                text if mode == Legacy || mode == Relaxed && number.is_finite() => self.raw(&text),
                text => self.tagged("$numberDouble", &text),
            },
            (RawBsonRef::Decimal128(number), _) => self.tagged("$numberDecimal", &number.to_string()),
            (RawBsonRef::ObjectId(id), _) => self.tagged("$oid", &faster_hex::hex_string(&id.bytes())),
            (RawBsonRef::DateTime(time), _) => self.date(time.timestamp_millis()),
            (RawBsonRef::Binary(binary), mode) => {
                let (data, kind) = (BASE64_STANDARD.encode(binary.bytes), u8::from(binary.subtype));
                let kind = if self.dialect.is_java { format!("{kind:02X}") } else { format!("{kind:02x}") };
                match mode {
                    Legacy => self.pair([("$binary", &data), ("$type", &kind)]),
                    _ => self.within("$binary", |this| this.pair([("base64", &data), ("subType", &kind)])),
                }
            }
            (RawBsonRef::RegularExpression(regex), mode) => {
                let (pattern, options) = (regex.pattern.as_str(), regex.options.as_str());
                match mode {
                    Legacy => self.pair([("$regex", pattern), ("$options", options)]),
                    _ => self
                        .within("$regularExpression", |this| this.pair([("pattern", pattern), ("options", options)])),
                }
            }
            (RawBsonRef::Timestamp(stamp), _) => self.within("$timestamp", |this| {
                this.label("{", "t");
                this.raw(itoa::Buffer::new().format(stamp.time));
                this.label(this.dialect.comma, "i");
                this.raw(&format!("{}}}", stamp.increment));
            }),
            (RawBsonRef::JavaScriptCode(code), _) => self.tagged("$code", code),
            (RawBsonRef::JavaScriptCodeWithScope(script), _) => {
                self.label("{", "$code");
                self.string(script.code);
                self.label(self.dialect.comma, "$scope");
                self.members(script.scope, true)?;
                self.raw("}");
            }
            (RawBsonRef::Symbol(symbol), _) => self.tagged("$symbol", symbol),
            (RawBsonRef::Undefined, _) => self.within("$undefined", |this| this.raw("true")),
            (RawBsonRef::MinKey, _) => self.within("$minKey", |this| this.raw("1")),
            (RawBsonRef::MaxKey, _) => self.within("$maxKey", |this| this.raw("1")),
            (RawBsonRef::DbPointer(_), Legacy) => self.pointer(value)?,
            (RawBsonRef::DbPointer(_), _) => self.within("$dbPointer", |this| this.pointer(value))?,
        }
        Some(())
    }

    fn members(&mut self, document: &RawDocument, has_names: bool) -> Option<()> {
        self.depth += 1;
        if self.depth > DEEPEST_DOCUMENT {
            return None;
        }
        self.raw(if has_names { "{" } else { "[" });
        for (index, member) in document.iter().enumerate() {
            let ((name, value), separator) = (member.ok()?, if index == 0 { "" } else { self.dialect.comma });
            if has_names {
                self.label(separator, name.as_str())
            } else {
                self.raw(separator)
            }
            self.value(value)?;
        }
        self.raw(if has_names { "}" } else { "]" });
        self.depth -= 1;
        Some(())
    }

    fn date(&mut self, millis: i64) {
        let time = chrono::DateTime::from_timestamp_millis(millis)
            .filter(|_| (0..=LAST_MILLISECOND_OF_9999).contains(&millis));
        self.within("$date", |this| match (this.dialect.mode, time) {
            (Mode::Legacy, _) => this.raw(itoa::Buffer::new().format(millis)),
            (Mode::Relaxed, Some(time)) => {
                let text = time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true);
                match text.strip_suffix('Z').filter(|text| this.dialect.is_java && text.contains('.')) {
                    Some(text) => this.string(&format!("{}Z", text.trim_end_matches('0'))),
                    None => this.string(&text),
                }
            }
            _ => this.tagged("$numberLong", itoa::Buffer::new().format(millis)),
        });
    }

    /// The crate keeps a pointer's parts to itself, so they are read from its encoding: a string, then 12 bytes.
    fn pointer(&mut self, pointer: RawBsonRef<'_>) -> Option<()> {
        let mut holder = bson::RawDocumentBuf::new();
        holder.append(bson::raw::cstr!(""), pointer);
        let (namespace, id) = holder.as_bytes().get(10..)?.split_last_chunk::<14>()?;
        self.label("{", "$ref");
        self.string(std::str::from_utf8(namespace).ok()?);
        self.label(self.dialect.comma, "$id");
        self.tagged("$oid", &faster_hex::hex_string(&id[1..13]));
        self.raw("}");
        Some(())
    }

    fn within<T>(&mut self, tag: &str, write: impl FnOnce(&mut Self) -> T) -> T {
        self.label("{", tag);
        let outcome = write(self);
        self.raw("}");
        outcome
    }

    fn tagged(&mut self, tag: &str, text: &str) {
        self.within(tag, |this| this.string(text));
    }

    fn pair(&mut self, members: [(&str, &str); 2]) {
        for (separator, (name, text)) in ["{", self.dialect.comma].into_iter().zip(members) {
            self.label(separator, name);
            self.string(text);
        }
        self.raw("}");
    }

    #[inline]
    fn label(&mut self, before: &str, name: &str) {
        self.raw(before);
        self.string(name);
        self.raw(if self.dialect.is_java { ": " } else { ":" });
    }

    #[inline]
    fn raw(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    fn string(&mut self, text: &str) {
        self.out.push(b'"');
        let (plain, rest) = text.split_at(super::plain_length::<0x7F>(text.as_bytes()));
        self.raw(plain);
        for character in rest.chars() {
            match super::short_escape(character) {
                Some(escape) => self.raw(escape),
                None if matches!(character, ' '..='~') => self.out.push(character as u8),
                None if character < ' ' || self.dialect.is_java && java_escapes(character) => {
                    for unit in character.encode_utf16(&mut [0; 2]) {
                        write!(self.out, "\\u{unit:04x}").expect("writing to memory cannot fail");
                    }
                }
                None => self.raw(character.encode_utf8(&mut [0; 4])),
            }
        }
        self.out.push(b'"');
    }
}

fn double(number: f64) -> String {
    let text = super::java_real(number);
    if text.contains("E-") { text } else { text.replace('E', "E+") }
}

fn java_escapes(character: char) -> bool {
    use GeneralCategory::{LineSeparator, ModifierLetter, ParagraphSeparator};
    character.len_utf16() == 2
        || matches!(character.general_category_group(), GeneralCategoryGroup::Mark | GeneralCategoryGroup::Other)
        || matches!(character.general_category(), LineSeparator | ModifierLetter | ParagraphSeparator)
}
