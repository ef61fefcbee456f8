//! A value that is known before any event, such as a default. It is kept as the calls that write it.

use std::cell::OnceCell;
use std::io::Write;

use super::writer::{Group, Writer};

#[derive(Clone, Debug, Default)]
pub struct Constant {
    calls: Vec<Call>,
    json: OnceCell<Vec<u8>>,
}

#[derive(Clone, Debug)]
enum Call {
    Null,
    Boolean(bool),
    Integer(i128),
    Float(f32),
    Double(f64),
    String(String),
    Bytes(Vec<u8>),
    /// Valid JSON on one line.
    Json(String),
    Open(Group),
    Member(String),
    Item,
    Close(Group),
}

impl Constant {
    pub fn of(write: impl FnOnce(&mut Self)) -> Self {
        let mut constant = Self::default();
        write(&mut constant);
        constant
    }

    pub fn try_of(write: impl FnOnce(&mut Self) -> Option<()>) -> Option<Self> {
        let mut constant = Self::default();
        write(&mut constant).map(|()| constant)
    }

    /// In JSON it stands as it is, and in any other encoding it is a string. `text` must be valid, and on one line.
    pub fn embed_json(&mut self, text: &str) {
        self.calls.push(Call::Json(text.to_owned()));
    }

    pub fn is_null(&self) -> bool {
        matches!(self.calls[..], [Call::Null])
    }

    pub fn as_str(&self) -> Option<&str> {
        if let [Call::String(text)] = &self.calls[..] { Some(text) } else { None }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let [Call::Bytes(bytes)] = &self.calls[..] { Some(bytes) } else { None }
    }

    pub fn as_integer(&self) -> Option<i64> {
        if let [Call::Integer(value)] = self.calls[..] { value.try_into().ok() } else { None }
    }

    /// The value of a struct's field.
    pub fn field(&self, name: &str) -> Option<Self> {
        let mut depth = 0;
        let mut start = None;
        for (index, call) in self.calls.iter().enumerate() {
            match (call, start) {
                (Call::Member(_) | Call::Close(_), Some(start)) if depth == 1 => {
                    return Some(Self { calls: self.calls[start..index].to_vec(), json: OnceCell::new() });
                }
                (Call::Member(member), None) if depth == 1 && member == name => start = Some(index + 1),
                (Call::Open(_), _) => depth += 1,
                (Call::Close(_), _) => depth -= 1,
                _ => {}
            }
        }
        None
    }

    /// A string, a number or a boolean, as text.
    pub fn to_text(&self) -> Option<String> {
        Some(match &self.calls[..] {
            [Call::String(text)] => text.clone(),
            [Call::Integer(value)] => value.to_string(),
            [Call::Boolean(value)] => value.to_string(),
            [Call::Float(value)] => value.to_string(),
            [Call::Double(value)] => value.to_string(),
            _ => return None,
        })
    }

    // Inlined, it would slow the loop over a row's columns.
    #[inline(never)]
    pub fn write(&self, out: &mut impl Writer) {
        out.repeated(&self.json, |out| self.replay(out));
    }

    fn replay(&self, out: &mut impl Writer) {
        for call in &self.calls {
            match call {
                Call::Null => out.null(),
                Call::Boolean(value) => out.boolean(*value),
                Call::Integer(value) => out.integer(*value),
                Call::Float(value) => out.float(*value),
                Call::Double(value) => out.double(*value),
                Call::String(text) => out.string(text),
                Call::Bytes(bytes) => out.bytes(bytes),
                Call::Json(text) => {
                    out.spelt_in_json(
                        |json| json.write_all(text.as_bytes()).ok(),
                        |out| {
                            out.string(text);
                            Some(())
                        },
                    );
                }
                Call::Open(group) => out.open(*group),
                Call::Member(name) => _ = out.member(name),
                Call::Item => _ = out.item(),
                Call::Close(group) => out.close(*group),
            }
        }
    }
}

impl From<&str> for Constant {
    fn from(text: &str) -> Self {
        Self::of(|out| out.string(text))
    }
}

impl Writer for Constant {
    fn null(&mut self) {
        self.calls.push(Call::Null);
    }

    fn boolean(&mut self, value: bool) {
        self.calls.push(Call::Boolean(value));
    }

    fn integer(&mut self, value: impl Into<i128>) {
        self.calls.push(Call::Integer(value.into()));
    }

    fn float(&mut self, value: f32) {
        self.calls.push(Call::Float(value));
    }

    fn double(&mut self, value: f64) {
        self.calls.push(Call::Double(value));
    }

    fn string(&mut self, text: &str) {
        self.calls.push(Call::String(text.to_owned()));
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.calls.push(Call::Bytes(bytes.to_vec()));
    }

    fn open(&mut self, group: Group) {
        self.calls.push(Call::Open(group));
    }

    fn member(&mut self, name: &str) -> &mut Self {
        self.calls.push(Call::Member(name.to_owned()));
        self
    }

    fn item(&mut self) -> &mut Self {
        self.calls.push(Call::Item);
        self
    }

    fn close(&mut self, group: Group) {
        self.calls.push(Call::Close(group));
    }
}
