//! Making text safe for a terminal.

/// Control characters in names are shown as escapes, so that they cannot drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}
