//! Which AWS region a login is signed for.

use crate::error::{Error, ErrorKind, Result};

/// The word before the number in the name of a region. It tells `eu-west-1` from `my-cluster-1`.
const DIRECTIONS: [&str; 9] = [
    "central",
    "north",
    "northeast",
    "northwest",
    "south",
    "southeast",
    "southwest",
    "east",
    "west",
];

/// The region of the broker at `host`: the one that was set, the one in its name, or this program's.
pub(super) fn of_broker(setting: Option<&str>, host: &str) -> Result<String> {
    if let Some(region) = setting.map(str::to_owned).or_else(|| in_host_name(host)) {
        return Ok(region);
    }
    from_environment()?.ok_or_else(|| {
        let message = format!(
            "MSK IAM needs the cluster's AWS region, and the host name {host:?} has none in it. \
             Set sasl.aws.region or AWS_REGION"
        );
        Error::new(ErrorKind::Config, message)
    })
}

/// The region that this program runs in, if the standard variables name one.
pub(super) fn from_environment() -> Result<Option<String>> {
    let read = |name| {
        let value = std::env::var(name).ok()?;
        (!value.trim().is_empty()).then(|| checked(name, &value))
    };
    let region = read("AWS_REGION").or_else(|| read("AWS_DEFAULT_REGION"));
    region.transpose()
}

/// A region becomes part of a host name, so nothing else may pass for one.
pub(super) fn checked(what: &str, region: &str) -> Result<String> {
    let region = region.trim().to_ascii_lowercase();
    let is_label = (region.bytes()).all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if is_label && region.contains('-') && region.len() < 64 {
        return Ok(region);
    }
    let message = format!("{what} is not the name of a region, such as eu-west-1");
    Err(Error::new(ErrorKind::Config, message))
}

/// The last region in `host`, since the cluster's own name comes first and may look like one.
/// Regions are known by their form, so that a new one needs no new release.
fn in_host_name(host: &str) -> Option<String> {
    let host = host.to_ascii_lowercase();
    host.rsplit('.').find_map(|label| {
        let words: Vec<&str> = label.split('-').collect();
        (1..=words.len()).rev().find_map(|end| {
            let length = length_of_region_ending(&words[..end])?;
            Some(words[end - length..end].join("-"))
        })
    })
}

/// How many of the last of `words` make a region, if any do.
fn length_of_region_ending(words: &[&str]) -> Option<usize> {
    let [before @ .., direction, number] = words else {
        return None;
    };
    let is_area = |word: &str| word.len() == 2 && word.bytes().all(|b| b.is_ascii_lowercase());
    let is_number = matches!(
        number.as_bytes(),
        [b'1'..=b'9'] | [b'1'..=b'9', b'0'..=b'9']
    );
    if !DIRECTIONS.contains(direction) || !is_number {
        return None;
    }
    match before {
        [.., "eusc", country] if is_area(country) => Some(4),
        [.., area, "gov" | "iso" | "isob" | "isoe" | "isof"] if is_area(area) => Some(4),
        [.., area] if is_area(area) => Some(3),
        _ => None,
    }
}

/// The region in `text` as a broker's host name, and `text` as the setting of a region.
#[cfg(feature = "fuzzing")]
pub fn read_region(text: &str) -> (Option<String>, Result<String>) {
    (in_host_name(text), checked("the region", text))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_region_is_found_in_each_kind_of_host_name() {
        let hosts = [
            ("b-1.orders.a1b2.c3.kafka.", "eu-west-1", ".amazonaws.com"),
            (
                "boot-a1.c2.kafka-serverless.",
                "us-east-2",
                ".amazonaws.com.",
            ),
            ("b-2.x.c2.kafka.", "cn-northwest-1", ".amazonaws.com.cn"),
            ("b-2.x.c2.kafka.", "us-gov-west-1", ".amazonaws.com"),
            ("b-2.x.c2.kafka.", "us-isob-east-1", ".sc2s.sgov.gov"),
            ("b-2.x.c2.kafka.", "eusc-de-east-1", ".amazonaws.eu"),
            ("b-1.from-us-east-1.c2.kafka.", "ap-southeast-7", ".api.aws"),
            ("kafka-", "il-central-1", "-b1.example.com"),
        ];
        for (before, region, after) in hosts {
            let host = [before, region, after].concat();
            assert_eq!(of_broker(None, &host).unwrap(), region);
            assert_eq!(of_broker(None, &host.to_uppercase()).unwrap(), region);
            assert_eq!(of_broker(Some("sa-east-1"), &host).unwrap(), "sa-east-1");
        }
        for host in ["localhost", "b-1.my-cluster-1.example.com", "10.0.0.1", ""] {
            assert_eq!(in_host_name(host), None, "{host}");
        }
    }

    #[test]
    fn a_setting_that_would_change_a_url_is_no_region() {
        assert_eq!(checked("it", " EU-west-1\r\n").unwrap(), "eu-west-1");
        for text in ["", "ireland", "eu-west-1.example.com/", "eu-west-1&a=b"] {
            assert!(checked("it", text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_found_is_a_valid_part_of_the_name(host in "((us|gov|eusc|é|us-west|west-1|\\+1|)[-.]){0,8}") {
            if let Some(region) = in_host_name(&host) {
                prop_assert!(host.contains(&region) && checked("it", &region).is_ok());
            }
        }
    }
}
