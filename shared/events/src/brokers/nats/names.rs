//! Legal subjects and header names, from whatever names transforms have chosen.

use std::borrow::Cow;

use tidegate_core::stored::digest;

/// Well within the server's default `max_control_line`.
const LONGEST_SUBJECT: usize = 1024;

/// `root` ends in a dot, and the stream takes every subject that starts with it.
pub fn subject<'a>(root: &str, topic: &'a str) -> Cow<'a, str> {
    let is_illegal = |character: char| character.is_whitespace() || character.is_control() || "*>".contains(character);
    let own = topic.strip_prefix(root);
    let is_plain =
        |token: &str| !token.is_empty() && token.bytes().all(|byte| matches!(byte, b'-'..=b'9' | b'A'..=b'z'));
    if own.is_some_and(|own| own.len() <= LONGEST_SUBJECT && own.split('.').all(is_plain)) {
        return topic.into();
    }
    let legal = |token: &str| if token.is_empty() { "_".to_owned() } else { token.replace(is_illegal, "_") };
    let own = own.unwrap_or(topic).split('.').map(legal).collect::<Vec<_>>().join(".");
    if own.len() > LONGEST_SUBJECT {
        return format!("{root}{own:.240}_{:.8}", digest(topic.as_bytes())).into();
    }
    format!("{root}{own}").into()
}

/// The server acts on headers that start with `Nats-`, and tidegate on its own, so an event cannot have those.
pub fn header(name: &str) -> String {
    let legal = name.replace(|character: char| !character.is_ascii_graphic() || character == ':', "_");
    let starts_with = |start: &str| legal.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start));
    if legal.is_empty() || starts_with("Nats-") || starts_with("Tidegate-") { format!("_{legal}") } else { legal }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_topic_gets_a_legal_subject_in_the_stream() {
        let subjects = ["tg.public.t", "orders", "tg", "tg.", ".a b..*.>", "tgx.é"].map(|topic| subject("tg.", topic));
        assert_eq!(subjects, ["tg.public.t", "tg.orders", "tg.tg", "tg._", "tg._.a_b._._._", "tg.tgx.é"]);
        assert!(subject("tg.", &"é".repeat(5000)).len() < LONGEST_SUBJECT);
    }

    #[test]
    fn no_header_of_an_event_is_illegal_or_taken_for_an_order() {
        assert_eq!(["__op", "a: b\r\n", "", "Nats-Msg-Id"].map(header), ["__op", "a__b__", "_", "_Nats-Msg-Id"]);
    }
}
