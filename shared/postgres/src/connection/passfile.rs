//! libpq's password file: lines of `host:port:database:user:password`, where `*` matches anything.

use super::url::{Host, PostgresUrl};

pub fn look_up(url: &PostgresUrl, host: &Host) -> Option<String> {
    let file = std::fs::read_to_string(url.passfile.as_ref()?).ok()?;
    let name = if host.name.starts_with('/') { "localhost" } else { &host.name };
    find(&file, [name, &host.port.to_string(), &url.database, &url.user])
}

fn find(file: &str, wanted: [&str; 4]) -> Option<String> {
    file.lines().filter(|line| !line.starts_with('#')).map(fields).find_map(|fields| {
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(4).filter(|_| matches)
    })
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(characters.next()),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_matching_line_wins() {
        let file = "# note\ndb:5432:other:me:no\r\ndb:*:*:me:p\\:w\r\n*:*:*:*:last";
        assert_eq!(super::find(file, ["db", "5432", "app", "me"]).as_deref(), Some("p:w"));
    }
}
