//! The warnings of a window's report. The log says each of them once.

use std::collections::BTreeSet;

/// A window with no deadline keeps only its latest notices.
const MOST_NOTICES: usize = 100;

#[derive(Default)]
pub struct Warnings {
    /// What happened during this window.
    notices: Vec<String>,
    /// What holds for as long as the source says so.
    of_source: Vec<String>,
    logged: BTreeSet<String>,
}

impl Warnings {
    pub fn notice(&mut self, text: String) {
        if self.notices.contains(&text) {
            return;
        }
        tracing::warn!("{text}");
        if self.notices.len() == MOST_NOTICES {
            self.notices.remove(0);
        }
        self.notices.push(text);
    }

    pub fn set_of_source(&mut self, texts: Vec<String>) {
        self.of_source = texts;
    }

    pub fn log_once(&mut self, text: &str) {
        if self.logged.insert(text.to_owned()) {
            tracing::warn!("{text}");
        }
    }

    pub fn all(&self) -> Vec<String> {
        self.notices.iter().chain(&self.of_source).cloned().collect()
    }
}
