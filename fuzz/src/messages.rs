//! Every response and request, in every version.
//!
//! An input is an API key, a version, and a frame without its length.

use steady_kafka_protocol::ApiKey;
use steady_kafka_protocol::reflect::APIS;

/// Set in the version of a request.
const REQUEST: u8 = 0x80;

/// What is read can be written, and reads the same again. A frame is used to its last byte.
pub fn check(data: &[u8]) {
    let &[key, version, ref frame @ ..] = data else {
        return;
    };
    let api = APIS.iter().find(|api| api.key.0 == i16::from(key));
    let api = api.unwrap_or(&APIS[usize::from(key) % APIS.len()]);
    let format = [api.response, api.request][usize::from(version & REQUEST != 0)];
    let version = (i16::from(version & !REQUEST) % (api.versions.max + 1)).max(api.versions.min);
    #[cfg(feature = "client")]
    if api.key == ApiKey::GET_TELEMETRY_SUBSCRIPTIONS {
        crate::telemetry::check(frame, version);
    }

    let Ok(first) = (format.read)(frame.to_vec().into(), version) else {
        return;
    };
    let written = first.bytes.clone().expect("what was read can be written");
    assert_eq!((format.read)(written, version), Ok(first));

    let has_two_layouts = matches!(
        (api.key, version),
        (ApiKey::API_VERSIONS, _) | (ApiKey::PRODUCE | ApiKey::FETCH, 1)
    );
    if !has_two_layouts {
        for other in [[frame, &[0]].concat(), frame[..frame.len() - 1].to_vec()] {
            assert!((format.read)(other.into(), version).is_err());
        }
    }
}

/// The input for a response.
pub fn response(key: i16, version: i16, frame: &[u8]) -> Vec<u8> {
    [&[key as u8, version as u8], frame].concat()
}

/// A full and a sparse message of every kind.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for api in APIS {
        for version in api.versions.min..=api.versions.max {
            for (format, flag) in [(api.response, 0), (api.request, REQUEST)] {
                for seed in [0, 1] {
                    let frame = (format.sample)(version, seed).bytes.unwrap();
                    seeds.push([&[api.key.0 as u8, version as u8 | flag], &frame[..]].concat());
                }
            }
        }
    }
    #[cfg(feature = "client")]
    seeds.extend(
        crate::telemetry::seeds().map(|it| response(ApiKey::GET_TELEMETRY_SUBSCRIPTIONS.0, 0, &it)),
    );
    seeds
}
