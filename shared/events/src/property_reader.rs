//! Takes properties off a list as they are asked for, so that what is left over is unknown.
//!
//! A wrong one is noted and reading goes on, so that one error lists them all.

use std::collections::BTreeMap;
use std::str::FromStr;

use tidegate_core::text::{did_you_mean, without_salt};
use tidegate_core::{Expression, NameLists};

pub struct Reader {
    given: BTreeMap<String, String>,
    known: Vec<String>,
    problems: Vec<String>,
    warnings: Vec<String>,
}

impl Reader {
    /// Of two with the same name, the first wins.
    pub fn new(given: &[(String, String)]) -> Self {
        let given = given.iter().rev().cloned().collect();
        Self { given, known: Vec::new(), problems: Vec::new(), warnings: Vec::new() }
    }

    /// Whether it is given, and has not been taken.
    pub fn has(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// Whether it has that value. It is not taken.
    pub fn is(&self, name: &str, value: &str) -> bool {
        self.given.get(name).is_some_and(|given| given.trim().eq_ignore_ascii_case(value))
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        self.known.push(name.to_owned());
        self.given.remove(name)
    }

    pub fn required(&mut self, name: &str) -> Option<String> {
        let text = self.text(name);
        if text.is_none() {
            self.refuse(format!("{name} must be set"));
        }
        text
    }

    /// Takes all whose names start with `prefix`, and gives their names without it.
    pub fn all_under(&mut self, prefix: &str) -> Vec<(String, String)> {
        let taken = self.given.extract_if(.., |name, _| name.starts_with(prefix));
        taken.map(|(name, value)| (name[prefix.len()..].to_owned(), value)).collect()
    }

    /// `None` if it is absent or wrong.
    pub fn parse<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let outcome = parse(&self.text(name)?);
        self.check(name, outcome)
    }

    /// Notes an error as that of the property `name`.
    pub fn check<T>(&mut self, name: &str, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|reason| self.refuse(format!("{name}: {reason}"))).ok()
    }

    pub fn number<T: FromStr>(&mut self, name: &str) -> Option<T> {
        self.parse(name, |text| text.trim().parse().map_err(|_| format!("`{text}` is not a number that it can be")))
    }

    /// The items between its commas.
    pub fn list(&mut self, name: &str) -> Vec<String> {
        let text = self.text(name).unwrap_or_default();
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    pub fn required_list(&mut self, name: &str) -> Vec<String> {
        let items = self.list(name);
        if items.is_empty() {
            self.refuse(format!("{name} must be set"));
        }
        items
    }

    /// Regular expressions for names, between commas.
    pub fn expressions(&mut self, name: &str) -> Vec<Expression> {
        let parse = |list: &str| Expression::split_list(list).iter().map(|it| Expression::ignoring_case(it)).collect();
        self.parse(name, parse).unwrap_or_default()
    }

    /// `KIND.include.list` and `KIND.exclude.list`.
    pub fn lists(&mut self, kind: &str) -> NameLists {
        let [include, exclude] = ["include", "exclude"].map(|way| self.expressions(&format!("{kind}.{way}.list")));
        NameLists { include, exclude }
    }

    /// `None` if it is absent or wrong.
    pub fn chosen<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Option<T> {
        let given = self.text(name)?;
        let chosen = choices.iter().find(|(spelling, _)| spelling.eq_ignore_ascii_case(given.trim()));
        if chosen.is_none() {
            let spellings: Vec<_> = choices.iter().map(|(spelling, _)| *spelling).collect();
            self.refuse(format!("{name} cannot be `{given}`; tidegate supports {}", spellings.join(", ")));
        }
        chosen.map(|(_, value)| *value)
    }

    /// The first choice is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> T {
        self.chosen(name, choices).unwrap_or(choices[0].1)
    }

    pub fn switch(&mut self, name: &str, default: bool) -> bool {
        self.chosen(name, &[("false", false), ("true", true)]).unwrap_or(default)
    }

    /// `problem` names its property, and repeats no value that could be a secret.
    pub fn refuse(&mut self, problem: String) {
        self.problems.push(problem);
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    pub fn finish(self) -> Review {
        let hint = |name: &String| did_you_mean(name, self.known.iter().map(String::as_str));
        let unknown = self.given.keys().map(|name| (name.clone(), hint(name))).collect();
        Review { problems: self.problems, unknown, warnings: self.warnings }
    }
}

#[derive(Default)]
pub struct Review {
    pub problems: Vec<String>,
    /// Each name, with a sentence on what may have been meant.
    pub unknown: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

impl Review {
    /// The warnings, or else every problem and unknown name.
    pub fn into_result(mut self) -> Result<Vec<String>, String> {
        self.problems.extend(
            self.unknown.iter().map(|(name, hint)| format!("there is no property `{}`.{hint}", without_salt(name))),
        );
        match &self.problems[..] {
            [] => Ok(self.warnings),
            [problem] => Err(problem.clone()),
            problems => Err(format!("{} properties cannot be used:\n- {}", problems.len(), problems.join("\n- "))),
        }
    }
}
