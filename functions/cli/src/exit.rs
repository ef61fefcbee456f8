//! Exit codes, and a failure's last words.

use std::io::Write;
use std::process::ExitCode;

use tidegate_pipeline::Error;
use tidegate_pipeline::internal::error_line;

pub const FAILED: u8 = 1;
pub const WRONG_USAGE: u8 = 2;

/// For the command line's own refusals, which have no code.
pub fn fail(message: &dyn std::fmt::Display, status: u8) -> ExitCode {
    last_words(&error_line(message, None), status)
}

pub fn fail_with(error: &Error, status: u8) -> ExitCode {
    last_words(&error_line(error, Some(error.code())), status)
}

fn last_words(line: &str, status: u8) -> ExitCode {
    crate::bars::clear();
    drop(writeln!(std::io::stderr(), "{line}"));
    ExitCode::from(status)
}

pub fn success_if(has_passed: bool) -> ExitCode {
    if has_passed { ExitCode::SUCCESS } else { ExitCode::from(FAILED) }
}
