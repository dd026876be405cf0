//! Rules that replace the address that a broker advertises by one that can be reached.

use std::sync::Arc;

use crate::address::Address;

/// One rule. A port that is left out matches any, or stays as it is.
#[derive(Clone, Debug)]
pub(crate) struct Rewrite {
    /// In lower case, and without the `*` if `is_suffix`.
    from_host: String,
    is_suffix: bool,
    from_port: Option<u16>,
    to_host: Arc<str>,
    to_port: Option<u16>,
}

impl Rewrite {
    /// `from` may start with `*`. The error repeats neither side.
    pub(crate) fn new(from: &str, to: &str) -> Result<Self, &'static str> {
        let (from, to) = (from.trim(), to.trim());
        let suffix = from.strip_prefix('*');
        // A letter stands in for the star, so that the rest is held to the rules for a name.
        let name = suffix.map_or(from.into(), |suffix| format!("x{suffix}"));
        let ((from_host, from_port), (to_host, to_port)) =
            (Address::split(&name)?, Address::split(to)?);
        let from_host = from_host
            .strip_prefix('x')
            .filter(|_| suffix.is_some())
            .unwrap_or(from_host);
        Ok(Self {
            from_host: from_host.to_ascii_lowercase(),
            is_suffix: suffix.is_some(),
            from_port,
            to_host: to_host.into(),
            to_port,
        })
    }

    /// Parses `from=to` rules that are separated by commas.
    pub(crate) fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let parse = |rule: &str| {
            let (from, to) = rule.split_once('=').ok_or("it has no =")?;
            Self::new(from, to)
        };
        let rules = (1..).zip(text.split(',').filter(|rule| !rule.trim().is_empty()));
        let explain = |n, why| {
            format!("rule {n} is not valid: {why}. Give host:port=host:port, separated by commas")
        };
        (rules.map(|(n, rule)| parse(rule).map_err(|why| explain(n, why)))).collect()
    }

    fn matches(&self, host: &str, port: u16) -> bool {
        let has_host = host == self.from_host || self.is_suffix && host.ends_with(&self.from_host);
        has_host && self.from_port.is_none_or(|wanted| wanted == port)
    }
}

/// Applies one rule at most: the most specific, and the last among equals.
pub(super) fn apply<'a>(
    rules: impl IntoIterator<Item = &'a Rewrite>,
    address: &Address,
) -> Address {
    let host = address.host.to_ascii_lowercase();
    let matching = rules
        .into_iter()
        .filter(|rule| rule.matches(&host, address.port));
    let best = matching.max_by_key(|rule| (!rule.is_suffix, rule.from_host.len(), rule.from_port));
    best.map_or(address.clone(), |rule| Address {
        host: rule.to_host.clone(),
        port: rule.to_port.unwrap_or(address.port),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const RULES: [&str; 6] = [
        "*=any",
        "*:7 = seven:8",
        "*.svc=link",
        "K0.svc=:1",
        "k0.svc:9093=[::1]:2",
        "[fd00::1]=k0.svc",
    ];

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_most_specific_rule_applies_in_any_order(rules in Just(RULES.to_vec()).prop_shuffle()) {
            let rules = Rewrite::parse_list(&rules.join(",")).unwrap();
            for (given, reached) in [
                ("a:1", "any:1"),
                ("a:7", "seven:8"),
                ("xsvc:1", "any:1"),
                ("k1.svc:7", "link:7"),
                ("k0.SVC:9092", "localhost:1"),
                ("k0.svc:9093", "[::1]:2"),
                ("[fd00::1]:5", "k0.svc:5"),
            ] {
                let given = Address::parse(given, 1).unwrap();
                prop_assert_eq!(apply(&rules, &given).to_string(), reached);
            }
        }

        #[test]
        fn any_text_is_refused_or_leads_to_valid_addresses(text in r"[*ax=:,1\[\]/é ]{0,12}") {
            if let Ok(rules) = Rewrite::parse_list(&text) {
                let reached = apply(&rules, &Address::parse("a:1", 1).unwrap());
                prop_assert_eq!(Address::parse(&reached.to_string(), 1), Ok(reached));
            }
        }
    }

    #[test]
    fn a_bad_rule_is_named_by_its_place() {
        for bad in ["a", "a=", "=a", "a*=b", "a=*", "a:0=b", "a=b c=d"] {
            let error = Rewrite::parse_list(&format!("a=b,{bad}")).unwrap_err();
            assert!(error.starts_with("rule 2 "), "{bad}: {error}");
        }
    }
}
