//! Librarian: its messages, its names on Postgres, its checkpoint file, and the YAML of its `archiver snapshot`.

mod archive;
mod format;
mod position;

pub use self::archive::Archive;
pub use self::format::{KEYS, Librarian, LibrarianTarget};
pub use self::position::with_librarians_position;
