//! The kinds of source. A new one is a file here, and a line below.

super::ports::schemes! {
    dyn super::ports::Database;
    postgres,
    #[cfg(feature = "mongo")] mongo,
}
