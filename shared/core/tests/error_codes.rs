//! Every error code in the workspace's source, against docs/errors.md.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use regex_lite::Regex;

fn in_workspace(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Without the folders of tests and the example target, whose errors no user meets.
fn source_in(path: &Path) -> io::Result<String> {
    if path.is_dir() && !path.ends_with("tests") && !path.ends_with("tally") {
        fs::read_dir(path)?.map(|entry| source_in(&entry?.path())).collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        fs::read_to_string(path)
    } else {
        Ok(String::new())
    }
}

/// What `pattern` captures, which must differ each time.
fn codes_in(text: &str, pattern: &Regex) -> BTreeSet<String> {
    let mut codes = BTreeSet::new();
    for found in pattern.captures_iter(text) {
        assert!(codes.insert(found[1].to_owned()), "{} is there twice", &found[1]);
    }
    codes
}

#[test]
fn each_code_is_declared_once_and_documented_once() {
    let source = ["shared", "functions"].map(|folder| source_in(&in_workspace(folder)).unwrap()).concat();
    let declared = codes_in(&source, &Regex::new(r#"\bfault!\(\s*"([^"]*)""#).unwrap());
    let page = fs::read_to_string(in_workspace("docs/errors.md")).unwrap();
    let documented = codes_in(&page, &Regex::new(r"(?m)^\| `([a-z_]+\.[a-z_]+)` \|").unwrap());

    assert!(declared.contains("postgres.slot_missing"));
    let undocumented: Vec<_> = declared.difference(&documented).collect();
    assert!(undocumented.is_empty(), "docs/errors.md lacks {undocumented:?}");
    let undeclared: Vec<_> = documented.difference(&declared).collect();
    assert!(undeclared.is_empty(), "no error has the codes {undeclared:?}");
}
