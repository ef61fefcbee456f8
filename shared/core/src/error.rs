//! One error type for every port. Each adapter names its own hazards, and says in one place what each means.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The settings are wrong.
    Config,
    /// A service failed; a later attempt may succeed unaided.
    Transient,
    /// The target moved under this window, or DDL got in the way of a load: recover and go on.
    Conflict,
    /// A later window holds the lease.
    Fenced,
    /// A person must act.
    Stop,
}

/// What several adapters' errors have in common, or what a caller handles apart from the rest of their kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The log that the checkpoint describes can no longer be read.
    Gap,
    /// The checkpoint describes another log than the one behind the address, which is more likely a mistake than a gap.
    OtherSource,
    /// A newer password might fix it.
    RefusedLogin,
    /// A longer window might get past it.
    NeedsMoreTime,
    /// The checkpoint has never heard of the pipeline, or has forgotten it.
    UnknownPipeline,
    /// Nothing was done because a window holds the lease.
    Busy,
    /// The service has no such table or resource yet.
    NotCreated,
    /// Its table cannot be read for now, and the others can.
    Held,
    /// The target cannot take one of its table's values.
    Undeliverable,
    /// A mirror cannot compare its table with the source's in bounded steps.
    Incomparable,
    /// Files of its table in a mirror are not what was written.
    Damaged,
    /// A catalog's table of that name is not this lake's.
    OfAnother,
}

/// It prints as its cause, then a full stop and its remedy. Logic asks for its parts, and never reads that text.
#[derive(Clone)]
pub struct Error(Box<Parts>);

#[derive(Clone)]
struct Parts {
    code: &'static str,
    kind: ErrorKind,
    class: Option<Class>,
    cause: String,
    remedy: Option<String>,
    table: Option<String>,
    without_values: Option<String>,
}

/// Makes an [`Error`] from a code, a kind, a cause and perhaps a remedy. The last two are format strings.
///
/// Each code is written once, never changes, and has a line in docs/errors.md.
#[macro_export]
macro_rules! fault {
    ($code:literal, $kind:expr, $cause:literal $(, $remedy:literal)? $(,)?) => {
        $crate::Error::new($code, { #[allow(unused_imports)] use $crate::ErrorKind::*; $kind }, format!($cause))
            $(.with_remedy(format!($remedy)))?
    };
}

/// Declares an enum of hazards that an adapter can match on, with the [`Error`] that each variant stands for.
///
/// A variant is written as `Name(field: Type) => error,`. Its fields are in scope there, so a tuple's have names too.
#[macro_export]
macro_rules! faults {
    ($(#[$attribute:meta])* $visibility:vis enum $name:ident {$(
        $(#[$variant_attribute:meta])*
        $variant:ident $(($($item:ident: $item_type:ty),+))? $({$($field:ident: $field_type:ty),+})? => $error:expr,
    )+}) => {
        $(#[$attribute])*
        #[derive(Debug)]
        $visibility enum $name {$(
            $(#[$variant_attribute])*
            $variant $(($($item_type),+))? $({$($field: $field_type),+})?,
        )+}

        impl $crate::Fault for $name {
            fn to_error(&self) -> $crate::Error {
                match self {$(
                    Self::$variant $(($($item),+))? $({$($field),+})? => $error,
                )+}
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&$crate::Fault::to_error(self), f)
            }
        }

        impl std::error::Error for $name {}
    };
}

/// An adapter's own type for what can go wrong. [`faults!`] implements it.
pub trait Fault {
    fn to_error(&self) -> Error;

    fn kind(&self) -> ErrorKind {
        self.to_error().kind()
    }
}

impl Error {
    /// Call it through [`fault!`], which the test of docs/errors.md looks for.
    #[doc(hidden)]
    pub fn new(code: &'static str, kind: ErrorKind, cause: String) -> Self {
        Self(Box::new(Parts { code, kind, class: None, cause, remedy: None, table: None, without_values: None }))
    }

    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        self.with_any_remedy(Some(remedy))
    }

    pub fn with_any_remedy(mut self, remedy: Option<impl Into<String>>) -> Self {
        self.0.remedy = remedy.map(Into::into);
        self
    }

    /// Adds a clause to the cause.
    pub fn with_consequence(mut self, clause: &str) -> Self {
        self.0.cause += &format!(", {clause}");
        self
    }

    pub fn in_class(mut self, class: Class) -> Self {
        self.0.class = Some(class);
        self
    }

    /// For a value of `table` that the target cannot take. `fix` is what a person does about the value.
    pub fn undeliverable(self, table: impl fmt::Display, fix: &str) -> Self {
        let remedy = format!(
            "Nothing from here on was delivered. `tidegate pause {table}` lets the other tables go on; then {fix}, and \
             run `tidegate resume {table}`. --on-table-error pause runs both by itself"
        );
        self.with_remedy(remedy).in_class(Class::Undeliverable).about(table)
    }

    /// Names the table that it concerns, unless it has one already.
    pub fn about(self, table: impl fmt::Display) -> Self {
        self.about_any(Some(table))
    }

    pub fn about_any(mut self, table: Option<impl fmt::Display>) -> Self {
        self.0.table = self.0.table.take().or_else(|| Some(table?.to_string()));
        self
    }

    /// For a cause that repeats a server's words, and so may quote a row: what to say under column rules.
    pub fn or_without_values(mut self, cause: Option<String>) -> Self {
        self.0.without_values = cause;
        self
    }

    /// Such as `postgres.slot_missing`. Scripts may rely on it.
    pub fn code(&self) -> &'static str {
        self.0.code
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub(crate) fn class(&self) -> Option<Class> {
        self.0.class
    }

    pub fn is(&self, class: Class) -> bool {
        self.0.class == Some(class)
    }

    /// What happened, and to which object.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// What is safe, and what to do.
    pub fn remedy(&self) -> Option<&str> {
        self.0.remedy.as_deref()
    }

    /// As a [`TableName`](crate::TableName) prints.
    pub fn table(&self) -> Option<&str> {
        self.0.table.as_deref()
    }

    pub(crate) fn without_values(&self) -> Option<String> {
        self.0.without_values.clone()
    }
}

impl<F: Fault> From<F> for Error {
    fn from(fault: F) -> Self {
        fault.to_error()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause())?;
        self.remedy().map_or(Ok(()), |remedy| write!(f, ". {remedy}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// An error's text followed by its causes, which drivers hide behind words such as "dispatch failure".
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut cause = error.source();
    while let Some(error) = cause {
        let next = error.to_string();
        if !text.contains(&next) {
            text = format!("{text}: {next}");
        }
        cause = error.source();
    }
    text
}
