use tidegate_core::{ErrorKind, Fault};

#[derive(Debug, thiserror::Error)]
pub enum LakeError {
    #[error("another window committed to {0} meanwhile; this one starts again from that commit")]
    Moved(String),

    #[error("{0} holds no lake yet. Check --target, or run `tidegate init`")]
    Absent(String),

    #[error("{0} has a manifest.json but no commit record, so it is not a tidegate lake. Use an empty --target")]
    Foreign(String),

    #[error("{0}/manifest.json is damaged. Nothing was changed; delete that file, and the next window writes it again")]
    DamagedManifest(String),

    #[error(
        "{lake}/{path} was committed, but neither it nor its staged copy exists. Restore {lake}/{staged}, or run \
         `tidegate resync` with an empty --target"
    )]
    CommittedFileGone { lake: String, path: String, staged: String },

    #[error("{lake} has no one table named {table}. Give it as schema.table; `tidegate status` lists them")]
    NoSuchTable { lake: String, table: String },

    #[error("{0} is still being loaded, so its rows are not all there. Run more windows, or `tidegate init`")]
    StillLoading(String),

    #[error("cannot encode {path} as Parquet: {cause}. Nothing was committed; please report this")]
    Encoding { path: String, cause: String },
}

impl Fault for LakeError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Moved(_) => ErrorKind::Conflict,
            Self::NoSuchTable { .. } => ErrorKind::Config,
            _ => ErrorKind::Stop,
        }
    }
}
