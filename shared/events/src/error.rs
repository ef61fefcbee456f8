use tidegate_core::{ErrorKind, Fault};

#[derive(Debug, thiserror::Error)]
#[cfg_attr(not(all(feature = "kafka", feature = "nats")), allow(dead_code))]
pub enum EventError {
    #[error(
        "the event for {subject} is {size} bytes, and {broker} takes at most {limit}. Nothing after it was delivered. \
         Raise the broker's limit ({setting}), or give --overflow a folder or s3:// URL for such bodies"
    )]
    TooLarge { subject: String, size: usize, limit: usize, broker: String, setting: &'static str },

    #[error("message.key.columns names a column \"{column}\" that {table} does not have. Correct that property")]
    NoSuchKeyColumn { table: String, column: String },

    #[error("{0} cannot be loaded, because mongodb-nats-connector has no message for that. Use --format change-event")]
    NoEventForRows(String),

    #[error("{0} was committed, but neither it nor its staged copy exists. Restore it, or use an empty --target")]
    CommittedFileGone(String),

    #[error("cannot write to standard output: {0}. What was not committed will be delivered again")]
    Stdout(std::io::Error),

    #[error("{broker} failed while {doing}: {cause}. Nothing is lost; the next window tries again")]
    Unavailable { broker: String, doing: String, cause: String },

    #[error("{broker} refused while {doing}: {cause}. {advice}")]
    Refused { broker: String, doing: String, cause: String, advice: &'static str },

    #[error("{broker} refused while {doing}: {cause}. {advice}")]
    LoginRefused { broker: String, doing: String, cause: String, advice: &'static str },

    #[error("--target is not valid: {0}")]
    BadSetting(String),

    #[error("another writer came between this window and {0}; it starts again from that broker's position")]
    Interrupted(String),
}

impl Fault for EventError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::NoSuchKeyColumn { .. } | Self::NoEventForRows(_) | Self::BadSetting(_) => ErrorKind::Config,
            Self::Unavailable { .. } => ErrorKind::Transient,
            Self::Interrupted(_) => ErrorKind::Conflict,
            Self::TooLarge { .. }
            | Self::Stdout(_)
            | Self::CommittedFileGone(_)
            | Self::Refused { .. }
            | Self::LoginRefused { .. } => ErrorKind::Stop,
        }
    }

    fn is_refused_login(&self) -> bool {
        matches!(self, Self::LoginRefused { .. })
    }
}
