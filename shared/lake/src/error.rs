use tidegate_core::{BlobStore, Class, fault, faults};

faults! {
    pub enum LakeError {
        NotPurged { table: String, status: &'static str } => fault!("lake.not_purged", Stop,
            "{table} is {status}, so the rows of its earlier load are still there",
            "All else has been purged. Let its load finish (`tidegate init`, or `tidegate resync {table}` if it is \
             stale) and purge again, or name only the other tables").about(table),

        Moved(lake: String) => fault!("lake.moved", Conflict,
            "another window committed to {lake} meanwhile; this one starts again from that commit"),

        Absent(lake: String) => fault!("lake.absent", Stop,
            "{lake} holds no lake yet", "Check --target, or run `tidegate init`"),

        Foreign { lake: String, remedy: &'static str } => fault!("lake.foreign", Stop,
            "{lake} has a manifest.json but no commit record, so it is not a tidegate lake", "{remedy}"),

        DamagedManifest(lake: String) => fault!("lake.damaged_manifest", Stop,
            "{lake}/manifest.json is damaged",
            "Nothing was changed; delete that file, and the next window writes it again"),

        RecordIsOld { lake: String, path: String } => fault!("lake.old_commit_record", Stop,
            "{lake}/{path} is from a later commit than _tidegate/commit.json, so the lake was restored or emptied only \
             in part",
            "Nothing was committed. Put the latest commit.json back, or restore the whole lake and leave no later file \
             in it, or run `tidegate resync` with an empty --target"),

        FolderInUse { lake: String, path: String, table: String } => fault!("lake.folder_in_use", Stop,
            "{table} is new to the lake, but its folder already has {lake}/{path}, which readers would mix with its rows",
            "Nothing was committed. Move that table's folder away, or run `tidegate resync` with an empty --target")
            .about(table),

        CommittedFileGone { lake: String, path: String, staged: String } => fault!("lake.committed_file_missing", Stop,
            "{lake}/{path} was committed, but neither it nor its staged copy exists",
            "Restore {lake}/{staged}, or run `tidegate resync` with an empty --target"),

        NoSuchTable { lake: String, table: String } => fault!("lake.no_such_table", Config,
            "{lake} has no one table named {table}",
            "Give it as schema.table. `tidegate status` lists them, and any that are not captured").about(table),

        StillLoading(table: String) => fault!("lake.still_loading", Stop,
            "{table} is still being loaded, so its rows are not all there",
            "Run more windows, or `tidegate init`").about(table),

        Dropped { table: String, folder: String } => fault!("lake.table_dropped", Stop,
            "{table} was dropped from the source",
            "Its last rows are still in {folder}, and the manifest lists them").about(table),

        Damaged { file: String, cause: String } => fault!("lake.damaged_file", Stop,
            "{file} is damaged: {cause}",
            "Nothing was deleted. Restore that file, or load its table again with `tidegate resync TABLE`")
            .in_class(Class::Damaged),

        Incomparable { table: String, cause: &'static str } => fault!("lake.incomparable", Stop, "{cause}",
            "`tidegate verify {table}` compares it, and `tidegate resync {table}` loads it again")
            .in_class(Class::Incomparable).about(table),

        StagedTooLongAgo(lake: String) => fault!("lake.staged_too_long_ago", Conflict,
            "files for {lake} were staged before its last clean-up, so they cannot be committed",
            "Nothing is lost; if this repeats, raise --keep-replaced, or purge less often"),

        Reshaped(table: String) => fault!("lake.columns_changed", Transient,
            "the columns of {table} have changed since a window last saw them",
            "Nothing is lost; try again after the next one").about(table),

        OtherPipeline(lake: String) => fault!("lake.other_pipeline", Stop,
            "the lake at {lake} belongs to another pipeline than this checkpoint's",
            "Check --target, --checkpoint and --id"),

        TableOfAnother { table: String, lake: String } => fault!("iceberg.table_of_another", Stop,
            "{table} exists and does not describe the lake at {lake}",
            "It was left as it is. Use another namespace in --catalog, or drop that table").in_class(Class::OfAnother),

        UnreadableTable { table: String, cause: serde_json::Error } => fault!("iceberg.unreadable_table", Stop,
            "the metadata of {table} cannot be read: {cause}",
            "The lake is not affected. Drop that table from the catalog, and `tidegate compact` makes it again"),

        Partitioned(table: String) => fault!("iceberg.partitioned", Stop,
            "the Iceberg table at {table} has only partitioned layouts, and tidegate writes none",
            "The lake is not affected. Drop that table from the catalog, and `tidegate compact` makes it again"),

        Contended(table: String) => fault!("iceberg.not_committed", Transient,
            "{table} keeps changing, or its catalog keeps failing commits",
            "Nothing is lost; the next window tries again"),

        Scratch(cause: std::io::Error) => fault!("lake.temporary_file", Stop,
            "cannot use a temporary file: {cause}", "Point TMPDIR at a folder with space"),

        Encoding(cause: String) => fault!("lake.encoding", Stop,
            "cannot encode rows for the lake: {cause}", "Nothing was committed; please report this"),
    }
}

impl LakeError {
    pub fn encoding(cause: impl ToString) -> Self {
        Self::Encoding(cause.to_string())
    }

    pub fn damaged(store: &dyn BlobStore, path: &str, cause: impl ToString) -> Self {
        Self::Damaged { file: format!("{}/{path}", store.address()), cause: cause.to_string() }
    }

    pub fn missing(store: &dyn BlobStore, path: &str) -> Self {
        Self::damaged(store, path, "it is missing")
    }
}

impl From<std::io::Error> for LakeError {
    fn from(cause: std::io::Error) -> Self {
        Self::Scratch(cause)
    }
}
