use tidegate_core::{Class, ErrorKind, fault, faults};

/// Its text says what happened, to which object, and what to do. It never holds a password.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] tidegate_core::Error);

impl Error {
    /// Such as `postgres.slot_missing`. It stays the same in later releases, though the text may change.
    pub fn code(&self) -> &'static str {
        self.0.code()
    }

    /// What happened, and to which object.
    pub fn cause(&self) -> &str {
        self.0.cause()
    }

    /// What is safe, and what to do.
    pub fn remedy(&self) -> Option<&str> {
        self.0.remedy()
    }

    /// The table that it concerns, as `schema.table`.
    pub fn table(&self) -> Option<&str> {
        self.0.table()
    }

    /// The options are wrong, as opposed to something having failed.
    pub fn is_configuration(&self) -> bool {
        self.0.kind() == ErrorKind::Config
    }

    /// A later attempt may succeed with nobody's help.
    pub fn is_transient(&self) -> bool {
        matches!(self.0.kind(), ErrorKind::Transient | ErrorKind::Conflict)
    }

    #[doc(hidden)]
    pub fn is(&self, class: Class) -> bool {
        self.0.is(class)
    }
}

faults! {
    pub enum ConfigError {
        Missing(option: &'static str) => {
            let upper = option.to_uppercase();
            fault!("config.missing", Config,
                "no {option} is set", "Give --{option}, TIDEGATE_{upper}, or `{option}:` in tidegate.yml")
        },

        Unread(option: &'static str) => fault!("config.unread_secret", Config,
            "the {option} is a secret, which this command does not read", "Give --{option} as a plain address"),

        UnknownOption { name: String, hint: String } => fault!("config.unknown_option", Config,
            "there is no option `{name}`.{hint}"),

        Invalid { origin: String, reason: String } => {
            let (reason, remedy) = sentences(reason);
            fault!("config.invalid", Config, "{origin} is not valid: {reason}").with_any_remedy(remedy)
        },

        UnreadableFile { path: String, cause: String } => fault!("config.unreadable_file", Config,
            "cannot read {path}: {cause}"),

        BadFile { path: String, cause: String } => {
            let (cause, remedy) = sentences(cause);
            fault!("config.bad_file", Config, "{path}: {cause}").with_any_remedy(remedy)
        },

        Unsupported(reason: String) => {
            let (reason, remedy) = sentences(reason);
            fault!("config.unsupported", Config, "{reason}").with_any_remedy(remedy)
        },
    }
}

/// The options' parsers refuse a value in one string: a sentence on what is wrong, and perhaps more on what to do.
fn sentences(reason: &str) -> (&str, Option<&str>) {
    reason.split_once(". ").map_or((reason, None), |(wrong, to_do)| (wrong, Some(to_do)))
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self(error.into())
    }
}
