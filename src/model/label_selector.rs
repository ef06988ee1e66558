//! Hetzner's label selectors, such as `cluster=prod,role in (web,db),!legacy`.

use crate::api::{Labels, Operator, Requirement};

#[derive(Clone, Debug, PartialEq)]
pub struct LabelSelector(Vec<Requirement>);

impl LabelSelector {
    /// Hetzner has checked the text. An expression that is not understood here names a key that no server has.
    pub fn parse(text: &str) -> Self {
        let mut is_in_set = false;
        let ends_an_expression = |character| {
            is_in_set = (is_in_set || character == '(') && character != ')';
            character == ',' && !is_in_set
        };
        Self(text.split(ends_an_expression).map(expression).collect())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    /// Those of the labels that the selector is about.
    pub fn relevant(&self, labels: &Labels) -> Labels {
        labels.clone().into_iter().filter(|(key, _)| self.0.iter().any(|it| it.key == *key)).collect()
    }
}

fn expression(text: &str) -> Requirement {
    const OPERATORS: [(&str, Operator); 5] = [
        ("!=", Operator::NotIn),
        ("==", Operator::In),
        ("=", Operator::In),
        (" notin ", Operator::NotIn),
        (" in ", Operator::In),
    ];
    for (sign, operator) in OPERATORS {
        if let Some((key, values)) = text.split_once(sign) {
            let values = values.trim().trim_matches(['(', ')']).split(',').map(str::trim);
            return Requirement::new(key.trim(), operator, values);
        }
    }
    match text.trim().strip_prefix('!') {
        Some(key) => Requirement::new(key.trim(), Operator::DoesNotExist, None::<&str>),
        None => Requirement::new(text.trim(), Operator::Exists, None::<&str>),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::api::labels;

    proptest! {
        #![proptest_config(crate::simulate::seeded(128))]

        #[test]
        fn every_expression_must_hold(value in "[a-c]{1,6}", space in " ?", noise in ".{0,20}") {
            let server = labels([("role", &value), ("team", "")]);
            let matches = |text: String| LabelSelector::parse(&text).matches(&server);
            for (expression, holds) in [
                (format!("role{space}={space}{value}"), true),
                (format!("role=={value}"), true),
                (format!("role!={value}"), false),
                (format!("role in (x,{space}{value})"), true),
                (format!("role notin (x,{value})"), false),
                ("!role".to_owned(), false),
            ] {
                prop_assert_eq!(matches(format!("team,{space}{expression},!other")), holds, "{}", expression);
            }
            let hopeless = format!("absent,{noise}");
            prop_assert!(!matches(hopeless));
        }
    }
}
