//! Every response and request in every version, and the formats that consumers embed in them.

#![no_main]

use libfuzzer_sys::fuzz_target;
use steady_kafka_protocol::messages::consumer_protocol;
use steady_kafka_protocol::reflect::{APIS, ASSIGNMENT, SUBSCRIPTION};

fuzz_target!(|data: &[u8]| {
    let &[api, version, ref data @ ..] = data else {
        return;
    };
    let (versions, formats) = match APIS.get(usize::from(api / 2) % (APIS.len() + 1)) {
        Some(api) => (api.versions, [api.response, api.request]),
        None => (consumer_protocol::VERSIONS, [SUBSCRIPTION, ASSIGNMENT]),
    };
    let format = formats[usize::from(api % 2)];
    let version = versions.min + i16::from(version) % (versions.max - versions.min + 1);
    let input = steady_kafka_fuzz::input(data, |seed| {
        (format.sample)(version, seed.into()).bytes.unwrap().into()
    });

    if let Ok(first) = (format.read)(input.into(), version) {
        let written = first.bytes.clone().expect("what was read can be written");
        assert_eq!((format.read)(written, version), Ok(first));
    }
});
