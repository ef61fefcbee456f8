//! What `tidegate doctor` finds.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Ok,
    Warning,
    /// It would make a window fail, or it harms the source's application.
    Blocker,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    /// The part and what was looked at, such as `source.slot`. Scripts may rely on it.
    pub check: String,
    pub message: String,
    /// The SQL, setting or command that mends it.
    pub fix: Option<String>,
}

/// A warning that both `doctor` and a window give.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advice {
    pub problem: String,
    pub remedy: Option<String>,
}

impl Advice {
    pub fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { problem: problem.into(), remedy: Some(remedy.into()) }
    }

    pub fn without_remedy(problem: impl Into<String>) -> Self {
        Self { problem: problem.into(), remedy: None }
    }

    /// With `words` before the problem.
    pub fn after(&self, words: &str) -> Self {
        Self { problem: format!("{words}{}", self.problem), remedy: self.remedy.clone() }
    }
}

impl Display for Advice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.problem)?;
        self.remedy.as_ref().map_or(Ok(()), |remedy| write!(f, ". {remedy}"))
    }
}

#[derive(Debug, Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn add(&mut self, severity: Severity, check: &'static str, message: impl Display, fix: impl Display) {
        self.0.push(Finding {
            severity,
            check: check.to_owned(),
            message: message.to_string(),
            fix: Some(fix.to_string()),
        });
    }

    pub fn pass(&mut self, check: &'static str, message: impl Display) {
        self.0.push(Finding {
            severity: Severity::Ok,
            check: check.to_owned(),
            message: message.to_string(),
            fix: None,
        });
    }

    pub fn warn(&mut self, check: &'static str, message: impl Display, fix: impl Display) {
        self.add(Severity::Warning, check, message, fix);
    }

    pub fn advise(&mut self, check: &'static str, Advice { problem, remedy }: Advice) {
        self.0.push(Finding { severity: Severity::Warning, check: check.to_owned(), message: problem, fix: remedy });
    }

    pub fn block(&mut self, check: &'static str, message: impl Display, fix: impl Display) {
        self.add(Severity::Blocker, check, message, fix);
    }

    /// The error's cause is the message, and its remedy is the fix.
    pub fn explain(&mut self, severity: Severity, check: &'static str, error: impl Into<Error>) {
        let error: Error = error.into();
        self.0.push(Finding {
            severity,
            check: check.to_owned(),
            message: error.cause().to_owned(),
            fix: error.remedy().map(str::to_owned),
        });
    }

    /// A failure is a blocker.
    pub fn require<T>(&mut self, check: &'static str, outcome: Result<T, impl Into<Error>>) -> Option<T> {
        outcome.map_err(|error| self.explain(Severity::Blocker, check, error)).ok()
    }
}
