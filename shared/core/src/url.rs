//! Taking URLs apart, adding to them, and hiding their secrets. No error from here repeats any part of a URL.
//!
//! A database's or a broker's URL may list several hosts, or none, which a general URL parser refuses.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const HIDDEN: &str = "***";

/// The parts of `scheme://[user[:password]@]host,host[/path][?query]`, still percent-encoded.
pub struct Parts<'a> {
    pub scheme: Option<&'a str>,
    /// A user and a password, or a user or token alone.
    pub login: Option<(&'a str, Option<&'a str>)>,
    /// With their ports, and separated by commas.
    pub hosts: &'a str,
    /// Without its first slash.
    pub path: Option<&'a str>,
    pub query: &'a str,
}

impl<'a> Parts<'a> {
    pub fn of(url: &'a str) -> Self {
        let (scheme, rest) = url.split_once("://").map_or((None, url), |(scheme, rest)| (Some(scheme), rest));
        let (rest, query) = cut(rest, '?');
        let (authority, path) = cut(rest, '/');
        let (login, hosts) = authority.rsplit_once('@').map_or((None, authority), |(it, hosts)| (Some(it), hosts));
        Self { scheme, login: login.map(|login| cut(login, ':')), hosts, path, query: query.unwrap_or_default() }
    }

    /// Each name, with its value if it has an `=`.
    pub fn parameters(&self) -> impl Iterator<Item = (&'a str, Option<&'a str>)> + use<'a> {
        pairs(self.query).map(|pair| cut(pair, '='))
    }
}

fn cut(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn pairs(query: &str) -> impl Iterator<Item = &str> {
    query.split('&').filter(|pair| !pair.is_empty())
}

/// The scheme and what follows its `://`. `None` for a path, even one that holds `://`.
pub fn split_scheme(text: &str) -> Option<(&str, &str)> {
    text.split_once("://").filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+'))
}

/// What comes before the `?`, and each `name=value` after it.
pub fn split_query(url: &str) -> (&str, impl Iterator<Item = &str>) {
    let (address, query) = cut(url, '?');
    (address, pairs(query.unwrap_or_default()))
}

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Refuses a NUL, at which a C library or a server would cut the text short.
pub fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    decoded.map(String::from).ok_or_else(|| "a % escape in it is not text; write a plain % as %25".to_owned())
}

pub fn decode_lossy(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The URL's own parameter of that name stands.
pub fn with_parameter(url: &str, name: &str, value: &str) -> String {
    let (address, pairs) = split_query(url);
    let mut pairs: Vec<_> = pairs.map(str::to_owned).collect();
    if !pairs.iter().any(|pair| cut(pair, '=').0.eq_ignore_ascii_case(name)) {
        pairs.push(format!("{name}={}", encode(value)));
    }
    format!("{address}?{}", pairs.join("&"))
}

/// Each of `added` is an encoded `name=value`, and replaces the URL's own parameter of that name.
pub fn with_parameters_replaced(url: &str, added: &[String]) -> String {
    let (address, own) = split_query(url);
    let kept = own.filter(|own| added.iter().all(|pair| cut(pair, '=').0 != cut(own, '=').0));
    let all: Vec<_> = kept.chain(added.iter().map(String::as_str)).collect();
    if all.is_empty() { address.to_owned() } else { format!("{address}?{}", all.join("&")) }
}

/// Adds a login that a secret holds. The URL's own user comes before `user`.
pub fn with_login(url: &str, user: Option<&str>, password: &str) -> Result<String, String> {
    let (scheme, rest) = url.split_once("://").ok_or("password_from= goes on a URL")?;
    let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let user = match login {
        "" => encode(user.ok_or("neither it nor the URL names a user")?),
        _ if login.contains(':') => return Err("the URL has a password of its own; leave that out".into()),
        _ => login.to_owned(),
    };
    Ok(format!("{scheme}://{user}:{}@{rest}", encode(password)))
}

/// `text` with `***` for each password and token, if it is a URL.
pub fn without_secrets(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.to_owned() };
    let (address, query) = cut(rest, '?');
    // Unlike `Parts`, this looks past a slash, which may be in a password that was not encoded.
    let address = match address.rsplit_once('@').map(|(login, place)| (cut(login, ':'), place)) {
        _ if ["file", "secretsmanager", "s3", "gs"].contains(&scheme) => address.to_owned(),
        Some(((user, Some(_)), place)) => format!("{user}:{HIDDEN}@{place}"),
        // There, a login without a colon is a token.
        Some((_, place)) if scheme == "nats" => format!("{HIDDEN}@{place}"),
        _ => address.to_owned(),
    };
    let shown = |pair: &str| match cut(pair, '=') {
        (name, Some(_)) if is_secret(name) => format!("{name}={HIDDEN}"),
        _ => pair.to_owned(),
    };
    let query = query.map(|query| format!("?{}", query.split('&').map(shown).collect::<Vec<_>>().join("&")));
    format!("{scheme}://{address}{}", query.unwrap_or_default())
}

fn is_secret(parameter: &str) -> bool {
    let words = ["password", "secret", "token", "pem", "jaas", "oauthbearer.config", "authmechanismproperties"];
    parameter != "password_from" && words.iter().any(|word| parameter.to_lowercase().contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_that_was_added_is_read_back_and_never_shown() {
        let password = "p@ss/w?r:d&=% é";
        let url = with_login("postgres://a:1,[::1]/app?x=1&y", Some("m@e"), password).unwrap();
        let parts = Parts::of(&url);
        let (user, encoded) = parts.login.unwrap();
        assert_eq!(decode(user).unwrap(), "m@e");
        assert_eq!(decode(encoded.unwrap()).unwrap(), password);
        assert_eq!((parts.scheme, parts.hosts, parts.path), (Some("postgres"), "a:1,[::1]", Some("app")));
        assert_eq!(parts.parameters().collect::<Vec<_>>(), [("x", Some("1")), ("y", None)]);
        assert_eq!(without_secrets(&url), "postgres://m%40e:***@a:1,[::1]/app?x=1&y");
    }

    #[test]
    fn tokens_and_secret_parameters_are_hidden_and_addresses_of_secrets_are_not() {
        assert_eq!(without_secrets("nats://t0ken@a"), "nats://***@a");
        assert_eq!(without_secrets("postgres://me:a/b@db"), "postgres://me:***@db");
        assert_eq!(without_secrets("kafka://a?sasl.Password=x&acks=1"), "kafka://a?sasl.Password=***&acks=1");
        for plain in ["postgres://me@db?password_from=file://p", "s3://bucket/a:b@c", "a:b@c"] {
            assert_eq!(without_secrets(plain), plain);
        }
    }

    #[test]
    fn a_parameter_yields_to_the_urls_own_unless_it_replaces_it() {
        assert_eq!(with_parameter("x://h?A=1", "a", "2"), "x://h?A=1");
        assert_eq!(with_parameter("x://h", "a", "/2"), "x://h?a=%2F2");
        assert_eq!(with_parameters_replaced("x://h?a=1&b=1", &["a=2".into()]), "x://h?b=1&a=2");
        assert_eq!(with_parameters_replaced("x://h?", &[]), "x://h");
    }
}
