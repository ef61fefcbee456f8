//! The kinds of target. A new one is a file here, and a line below.

super::ports::schemes! {
    dyn super::ports::TargetConnector;
    lake,
    #[cfg(feature = "kafka")] kafka,
    #[cfg(feature = "nats")] nats,
    stdout,
    #[cfg(test)] tally,
}
