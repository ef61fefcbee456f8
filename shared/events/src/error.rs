use tidegate_core::{Class, fault, faults};

faults! {
    #[cfg_attr(not(all(feature = "kafka", feature = "nats")), allow(dead_code))]
    pub enum EventError {
        TooLarge { subject: String, size: usize, limit: usize, broker: String, setting: &'static str } =>
            fault!("events.too_large", Stop,
            "the event for {subject} is {size} bytes, and {broker} takes at most {limit}",
            "Nothing after it was delivered. Raise the broker's limit ({setting}), or give --overflow a folder or \
             s3:// URL for such bodies"),

        NeedsAKey { topic: String, subject: String } => fault!("events.needs_a_key", Stop,
            "topic {topic} is compacted, so it refuses the event of {subject} that has no key: a truncate, or a row of a \
             table without a key",
            "Nothing after it was delivered. Set the topic's cleanup.policy to delete; or, for a truncate that its \
             consumers can do without, --set skipped.operations=t").about(subject),

        NoSuchPartition { topic: String, subject: String, partition: i32, partitions: usize } =>
            fault!("events.no_such_partition", Stop,
            "an event of {subject} is for partition {partition} of topic {topic}, which has {partitions}, counted from 0",
            "Nothing after it was delivered. Add partitions to the topic, or take the partition out of the outbox \
             router's table.fields.additional.placement").about(subject),

        NoSuchKeyColumn { table: String, column: String } => fault!("events.no_such_key_column", Config,
            "message.key.columns names a column \"{column}\" that {table} does not have",
            "Correct that property").about(table),

        CommittedFileGone(file: String) => fault!("events.committed_file_missing", Stop,
            "{file} was committed, but neither it nor its staged copy exists", "Restore it, or use an empty --target"),

        Stdout(cause: std::io::Error) => fault!("events.stdout", Stop,
            "cannot write to standard output: {cause}", "What was not committed will be delivered again"),

        Unavailable { broker: String, doing: String, cause: String } => fault!("events.unavailable", Transient,
            "{broker} failed while {doing}: {cause}", "Nothing is lost; the next window tries again"),

        Refused { broker: String, doing: String, cause: String, advice: &'static str } => fault!("events.refused", Stop,
            "{broker} refused while {doing}: {cause}", "{advice}"),

        LoginRefused { broker: String, doing: String, cause: String, advice: &'static str } =>
            fault!("events.login_refused", Stop,
            "{broker} refused while {doing}: {cause}", "{advice}").in_class(Class::RefusedLogin),

        BadSetting(reason: String) => fault!("events.bad_setting", Config, "--target is not valid: {reason}"),

        Interrupted(broker: String) => fault!("events.interrupted", Conflict,
            "another writer came between this window and {broker}; it starts again from that broker's position"),
    }
}
