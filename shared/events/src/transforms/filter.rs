//! Confluent's `Filter`, for the JSONPath conditions that look at one field.

use tidegate_core::Expression;

use super::lookup::{Attempt, Lookup, Side, refuse};
use crate::connect::Template;
use crate::property_reader::Reader;

#[derive(Debug)]
pub struct ValueFilter {
    side: Side,
    path: Vec<String>,
    /// Whether the field must equal the literal or differ from it. With none, it need only be there.
    comparison: Option<(bool, String)>,
    includes: bool,
    /// Whether an event stays if its field is missing or null. `None` fails.
    keeps_missing: Option<bool>,
}

impl ValueFilter {
    pub fn read(reader: &mut Reader, name: &dyn Fn(&str) -> String, side: Side) -> Option<Self> {
        let includes = reader.chosen(&name("filter.type"), &[("include", true), ("exclude", false)]);
        let behaviours = [("fail", None), ("include", Some(true)), ("exclude", Some(false))];
        let keeps_missing = reader.choice(&name("missing.or.null.behavior"), &behaviours);
        let condition = reader.required(&name("filter.condition"))?;
        let unread =
            || "tidegate reads only `$.a.b`, and `$.a[?(@.b == 'text')]` with == or != and one literal".to_owned();
        let (path, comparison) = reader.check(&name("filter.condition"), parse(condition.trim()).ok_or_else(unread))?;
        if includes.is_none() {
            reader.refuse(format!("{} must be include or exclude", name("filter.type")));
        }
        Some(Self { side, path, comparison, includes: includes?, keeps_missing })
    }

    pub fn keeps<S: Copy>(&self, event: &Template<S>, lookup: &mut Lookup<'_, S>) -> Attempt<bool> {
        let field = self.path.iter().fold(self.side.of(event), |layout, name| layout?.field(name));
        let name = self.path.join(".");
        let field = match field {
            Some(field) if !lookup.is_null(field)? => field,
            _ => return self.keeps_missing.map_or_else(|| refuse(format!("its `{name}` is missing or null")), Ok),
        };
        let matches = match &self.comparison {
            Some((is_equal, literal)) => (lookup.text(field, &name)?.as_ref() == Some(literal)) == *is_equal,
            None => true,
        };
        Ok(matches == self.includes)
    }
}

type Parsed = (Vec<String>, Option<(bool, String)>);

fn parse(condition: &str) -> Option<Parsed> {
    let steps = |path: &str| {
        let is_plain = Expression::new(r"(\.\w+)*").is_ok_and(|plain| plain.matches(path));
        is_plain.then(|| path.split('.').skip(1).map(str::to_owned).collect::<Vec<_>>())
    };
    let condition = condition.strip_prefix('$')?;
    let Some((outer, test)) = condition.split_once("[?(") else { return Some((steps(condition)?, None)) };
    let test = test.strip_suffix(")]")?.trim().strip_prefix('@')?;
    let (inner, comparison) = test.split_at(test.find(['=', '!']).unwrap_or(test.len()));
    let path = [steps(outer.trim_end_matches('.'))?, steps(inner.trim())?].concat();
    let (is_equal, literal) = match comparison.split_at_checked(2) {
        None if comparison.is_empty() => return Some((path, None)),
        Some((operator @ ("==" | "!="), literal)) => (operator == "==", literal.trim()),
        _ => return None,
    };
    let quoted = ['\'', '"'].into_iter().find_map(|quote| {
        literal.strip_prefix(quote)?.strip_suffix(quote).filter(|text| !text.contains([quote, '\\']))
    });
    let is_bare = ["true", "false"].contains(&literal) || literal.parse::<i64>().is_ok();
    Some((path, Some((is_equal, quoted.or(is_bare.then_some(literal))?.to_owned()))))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn only_a_condition_on_one_field_is_read() {
        let path = vec!["after".to_owned(), "kind".to_owned()];
        assert_eq!(parse("$.after.kind"), Some((path.clone(), None)));
        assert_eq!(parse("$.after[?(@.kind != 'a b')]"), Some((path.clone(), Some((false, "a b".to_owned())))));
        assert_eq!(parse("$[?(@.after.kind == 7)]"), Some((path, Some((true, "7".to_owned())))));
        for other in
            ["$..a", "$[?(@.a == 'x' && @.b == 'y')]", "$[?(@.a > 1)]", "$[?(@.a =~ /x/)]", "$[?(@.a == null)]"]
        {
            assert_eq!(parse(other), None, "{other}");
        }
    }
}
