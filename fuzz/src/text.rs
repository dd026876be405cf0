//! What people write: properties, JAAS, addresses, AWS regions, a registry's URLs, a delegation
//! token's HMAC, lines, JSON lines, formats, undo files, times and escapes.
//!
//! An input's first byte chooses a check. Nothing here opens a file or a socket.

use std::io::{self, Cursor, Read};

use futures::FutureExt;
use steady_kafka_client::admin::TokenHmac;
use steady_kafka_client::fuzzing::{self, Address};
use steady_kafka_client::{Error, LoginContext, Property};
use steady_kafka_registry::Registry;

use crate::format::Format;
use crate::lines::{Lines, Rules};
use crate::logins::PASSWORD as SECRET;
use crate::{json, terminal, undo, when};

const PROPERTIES: u8 = 0;
const JAAS: u8 = 1;
const PASSWORD: u8 = 2;
const ADDRESSES: u8 = 3;
const LINES: u8 = 4;
const JSON: u8 = 5;
const FORMAT: u8 = 6;
const UNDO: u8 = 7;
const ESCAPES: u8 = 8;
const DELIMITED: u8 = 9;
const TIME: u8 = 10;

const LOGIN: &str = "security.protocol=SASL_SSL\nsasl.jaas.config=";

/// Text means the same however it was saved, what is written is read back, and no message can
/// steer a terminal.
pub fn check(data: &[u8]) {
    let Some((kind, data)) = data.split_first() else {
        return;
    };
    let text = String::from_utf8_lossy(data);
    match kind % 11 {
        PROPERTIES => properties(data),
        JAAS => drop(outcome(format!("{LOGIN}{text}").as_bytes())),
        PASSWORD => {
            password(&text);
            token_hmac(&text);
        }
        ADDRESSES => {
            addresses(&text);
            region(&text);
            registry_url(&text);
        }
        LINES => lines(data),
        JSON => json_line(data),
        FORMAT => format(&text),
        UNDO => undo_file(&text),
        ESCAPES => escapes(data),
        DELIMITED => delimited(data),
        _ => time(&text),
    }
}

/// Every property with its default, and examples of the rest.
pub fn seeds() -> Vec<Vec<u8>> {
    let examples = [
        (
            PROPERTIES,
            "# a\r\nbootstrap.servers : a:1,\\\n  b\nclient.id=\\u00e9\\ud83d\\ude00",
        ),
        (
            PROPERTIES,
            "security.protocol=ssl\nssl.ca.location=ca\nssl.enabled.protocols=TLSv1.3",
        ),
        (
            PROPERTIES,
            "security.protocol=sasl_ssl\nsasl.mechanism=SCRAM-SHA-512\nsasl.username=u\nsasl.password=p",
        ),
        (
            JAAS,
            r#"a.PlainLoginModule required /* a */ username='u' password="\\101";"#,
        ),
        (
            JAAS,
            "OAuthBearerLoginModule required oauth.token.endpoint.uri='https://localhost/' oauth.client.id=a clientSecret=b extension_c=d;\nsasl.oauthbearer.extensions=e=f,g=h",
        ),
        (
            PROPERTIES,
            "security.protocol=sasl_ssl\nsasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=a.IAMLoginModule required awsRoleArn='a' awsStsRegion='eu-west-1';",
        ),
        (
            PROPERTIES,
            "security.protocol=sasl_ssl\nsasl.mechanism=GSSAPI\nsasl.jaas.config=a.Krb5LoginModule required useKeyTab=true keyTab='k' principal='p@R';",
        ),
        (
            PROPERTIES,
            "schema.registry.url=https://u:p@a/,http://b\nbasic.auth.credentials.source=USER_INFO\nbasic.auth.user.info=u:p\nschema.registry.ssl.truststore.location=t",
        ),
        (
            PROPERTIES,
            "client.id=${file:a:b}\nssl.key.password=${NAME}",
        ),
        (
            PROPERTIES,
            "broker.address.rewrite=*.a:1=[::1]:2, b=c\nsocks5.proxy=a:1",
        ),
        (DELIMITED, "\x01\x04\x02aaoneaaaatoo longaaa"),
        (TIME, "2026-03-01T15:30:00.5+01:00"),
        (TIME, "1h 30m ago"),
        (TIME, "1767225600000"),
        (
            JSON,
            r#"{"topic":"t","partition":1,"offset":2,"timestamp":null,"key":"\n","value":{"base64":"/w=="},"headers":[{"key":"h","value":null}],"partition_count":3}"#,
        ),
        (JSON, r#"{"value":"{}","decoded":["value"]}"#),
        (PASSWORD, "a \"b\" \\ é;"),
        (ADDRESSES, "a:1, SASL_SSL://b.example:9093,[::1%lo]:7 c"),
        (
            ADDRESSES,
            "b-1.from-us-east-1.c2.kafka.US-GOV-WEST-1.amazonaws.com",
        ),
        (ADDRESSES, " eusc-de-east-1\n"),
        (ADDRESSES, "[::1]:8081/a%20b/, https://u%40:p@host"),
        (PASSWORD, "aHVudGVyMg==\r\n"),
        (LINES, "\x01\x04\x00\u{feff}one\r\n\ntoo long\nend"),
        (
            JSON,
            r#"{"topic":"t","timestamp":1,"key":null,"value":"\u009b","headers":[{"key":"h","value":{"base64":"/w=="}}]}"#,
        ),
        (FORMAT, r"%t %p %o %T %k %s %K %S %h %R %d %%\x1f\n"),
        (
            UNDO,
            "TOPIC PARTITION OLD NEW GROUP\nt 0 - 7 g\r\nt 1 5 7 g",
        ),
        (
            UNDO,
            r#"{"topic":"t","partition":0,"old":5,"new":7,"group":"g"}"#,
        ),
        (ESCAPES, "é\t\x1b[2J\u{202e}"),
    ];
    let examples = examples.map(|(kind, text)| [&[kind], text.as_bytes()].concat());
    let defaults = Property::all().flat_map(|property| {
        let value = property.default_value().unwrap_or("1".into());
        let names = property.aliases().chain([property.name()]);
        names.map(move |name| [&[PROPERTIES], format!("{name}={value}").as_bytes()].concat())
    });
    defaults.chain(examples).collect()
}

fn message(error: Error) -> String {
    let message = error.to_string();
    assert!(!message.contains(terminal::steers), "{message:?}");
    message
}

fn outcome(file: &[u8]) -> Result<String, String> {
    let (settings, registry) = fuzzing::read_properties_alone(file).map_err(message)?;
    Ok(format!("{settings:?} {:?}", registry.map_err(message)))
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    marked.encode_utf16().flat_map(order).collect()
}

fn properties(file: &[u8]) {
    let plain = outcome(file);
    if let Ok(text) = str::from_utf8(file) {
        let saved = match file.len() % 4 {
            0 => format!("\u{feff}{text}").into(),
            1 => utf16(text, u16::to_le_bytes),
            2 => utf16(text, u16::to_be_bytes),
            _ => text.replace("\r\n", "\n").replace('\n', "\r\n").into(),
        };
        // Doubled line ends may move a line's number, and nothing else.
        match text.contains("\r\r") {
            true => assert_eq!(outcome(&saved).ok(), plain.ok()),
            false => assert_eq!(outcome(&saved), plain),
        }
    }
}

/// Any password, quoted for JAAS and then escaped for the file, reaches the broker as it was,
/// unless it is refused for a placeholder.
fn password(password: &str) {
    let quoted = password.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' | '\r' => format!("\\{:03o}", u32::from(c)),
        _ => c.into(),
    });
    let quoted: String = quoted.collect();
    let module = format!("PlainLoginModule required username=u password=\"{quoted}\";");
    let escaped = module.encode_utf16().map(|unit| format!("\\u{unit:04x}"));
    let file = format!("{LOGIN}{}", escaped.collect::<String>());
    let sent = fuzzing::read_properties_alone(file.as_bytes()).and_then(|(settings, _)| {
        let mechanism = fuzzing::mechanism(&settings.client.sasl.unwrap())?;
        let mut exchange = mechanism
            .start(LoginContext::new("host"))
            .now_or_never()
            .unwrap()?;
        exchange.step(b"")
    });
    match sent {
        Ok(sent) => assert_eq!(sent, Some(format!("\0u\0{password}").into())),
        Err(error) if password.contains("${") => {
            assert_eq!(error.kind(), steady_kafka_client::ErrorKind::Config)
        }
        Err(error) => assert!(password.is_empty() || password.contains('\0'), "{error}"),
    }
}

fn addresses(text: &str) {
    for address in Address::parse_list(text)
        .map_err(message)
        .unwrap_or_default()
    {
        assert_eq!(
            Address::parse_list(&address.to_string()).unwrap(),
            [address]
        );
    }
}

/// A region becomes part of a host name, so only one plain label may pass for one.
fn region(text: &str) {
    let (in_host_name, setting) = fuzzing::read_region(text);
    for region in in_host_name.into_iter().chain(setting.map_err(message)) {
        assert!(text.to_ascii_lowercase().contains(&region) && region.len() < 64);
        assert!((region.bytes()).all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')));
        assert_eq!(fuzzing::read_region(&region).1.unwrap(), region);
    }
}

/// Whatever follows the login in a URL, neither the registry's address nor an error shows it.
fn registry_url(text: &str) {
    for url in [text.into(), format!("http://user:{SECRET}@{text}")] {
        let registry = Registry::builder().url(url).build();
        let shown = registry.map_or_else(message, |registry| registry.addresses());
        assert!(text.contains(SECRET) || !shown.contains(SECRET), "{shown}");
    }
}

/// An HMAC is a secret, so every refusal has the same words.
fn token_hmac(text: &str) {
    let parse = |text: &str| text.parse::<TokenHmac>().map_err(message);
    match parse(text) {
        Ok(hmac) => assert_eq!(hmac.expose(), text.trim()),
        Err(refusal) => assert_eq!(refusal, parse("").unwrap_err()),
    }
}

/// Gives its bytes a few at a time.
struct Trickle(Cursor<Vec<u8>>, u64);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(self.1).read(buffer)
    }
}

/// However the input arrives, it gives the lines that a plain split does.
fn lines(data: &[u8]) {
    let &[step, max_bytes, raw, ref input @ ..] = data else {
        return;
    };
    let (max_bytes, raw) = (usize::from(max_bytes), raw % 2 == 1);
    let decoded = encoding_rs::UTF_8.decode(input).0;
    let text = match input {
        [0xef, 0xbb, 0xbf, rest @ ..] if !raw => rest,
        // The decoder drops a doubled mark too.
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] if !raw => decoded
            .strip_prefix('\u{feff}')
            .unwrap_or(&decoded)
            .as_bytes(),
        _ => input,
    };
    let has_only_cr = !raw && text.contains(&b'\r') && !text.contains(&b'\n');
    let expected = text.split_inclusive(|&byte| byte == b'\n').map(|line| {
        let line = (line.strip_suffix(b"\r\n").filter(|_| !raw))
            .or(line.strip_suffix(b"\n"))
            .unwrap_or(line);
        (line.len() <= max_bytes && !has_only_cr).then_some(line)
    });
    let source = Trickle(Cursor::new(input.to_vec()), u64::from(step) + 1);
    let chunks = Lines::new(
        source,
        Rules {
            max_bytes,
            raw,
            delimiter: None,
        },
    )
    .unwrap();
    let chunks: Vec<_> = chunks.map(Result::unwrap).collect();
    let found = chunks.iter().flat_map(|chunk| chunk.lines());
    let found: Vec<_> = found.map(Result::ok).collect();
    assert_eq!(found, expected.collect::<Vec<_>>());
}

/// However the input arrives, it gives the records that a plain search for the delimiter does.
fn delimited(data: &[u8]) {
    let &[step, max_bytes, len, ref rest @ ..] = data else {
        return;
    };
    let Some((delimiter, mut input)) = rest.split_at_checked(usize::from(len % 4).max(1)) else {
        return;
    };
    let rules = Rules {
        max_bytes: max_bytes.into(),
        raw: true,
        delimiter: Some(delimiter.into()),
    };
    let source = Trickle(Cursor::new(input.to_vec()), u64::from(step) + 1);
    let chunks = Vec::from_iter(Lines::new(source, rules).unwrap().map(Result::unwrap));
    for found in chunks.iter().flat_map(|chunk| chunk.lines()) {
        assert!(!input.is_empty());
        let end = input
            .windows(delimiter.len())
            .position(|it| it == delimiter);
        let record = input.split_off(..end.unwrap_or(input.len()));
        assert_eq!(found.ok(), record.filter(|it| it.len() <= max_bytes.into()));
        input = input.get(delimiter.len()..).unwrap_or_default();
    }
    assert!(input.is_empty());
}

/// No time is before 1970, and a time that is printed can be given to a flag.
fn time(text: &str) {
    let Ok(millis) = when::parse_stamp(text) else {
        return;
    };
    assert!(millis >= 0);
    let mut printed = Vec::new();
    when::write(millis, &mut printed);
    // After the year 9999 a time is printed as a number.
    if printed.ends_with(b"Z") {
        assert_eq!(when::parse(str::from_utf8(&printed).unwrap()), Ok(millis));
    }
}

/// The quick reader agrees with the general one. A line that is written from what was read is read
/// again, and is then written the same.
fn json_line(line: &[u8]) {
    let (mut record, mut general) = (json::Parsed::default(), json::Parsed::default());
    let outcome = record.read(line, true, |_| {});
    // The quick reader takes no white space.
    let is_valid = general.read(&[line, b" "].concat(), true, |_| {}).is_ok();
    assert_eq!(outcome.is_ok(), is_valid);
    assert!(!is_valid || write_json(&general) == write_json(&record));
    if let Err(why) = outcome {
        assert!(!why.contains(terminal::steers), "{why:?}");
        record = json::Parsed::default();
        record.contents.value = record.contents.add(line).ok();
    }
    let written = write_json(&record);
    let text = str::from_utf8(&written)
        .unwrap()
        .strip_suffix('\n')
        .unwrap();
    assert!(!text.contains(terminal::steers));
    let mut again = json::Parsed::default();
    (again.read(&written, true, |name| panic!("{name} is unknown"))).unwrap();
    assert_eq!(again.contents.key(), record.contents.key());
    assert_eq!(again.contents.value(), record.contents.value());
    assert!(again.contents.headers().eq(record.contents.headers()));
    assert_eq!(write_json(&again), written);
}

fn write_json(record: &json::Parsed) -> Vec<u8> {
    let mut written = Vec::new();
    let line = json::Line {
        topic: "t",
        partition: record.origin.map_or(0, |it| it.partition),
        partition_count: record.origin.and_then(|it| it.partition_count),
        offset: 0,
        timestamp: record.timestamp.flatten(),
        key: record.contents.key(),
        value: record.contents.value(),
        decoded: &record.decoded,
        headers: record.contents.headers(),
    };
    line.write(&mut written);
    written
}

/// Only a percent sign can be a mistake, and doubling it mends that.
fn format(text: &str) {
    assert!(Format::parse(text).is_ok() || text.contains('%'));
    Format::parse(&text.replace('%', "%%")).unwrap();
}

/// A plan serves one group alone, and gives an offset for at most every line.
fn undo_file(text: &str) {
    if let Ok(offsets) = undo::parse(text, "g", "g") {
        assert!((1..=text.lines().count()).contains(&offsets.len()));
        assert!(
            offsets
                .iter()
                .all(|(_, old)| old.is_none_or(|old| old >= 0))
        );
        assert!(undo::parse(text, "h", "h").is_err());
    }
}

fn escapes(bytes: &[u8]) {
    let mut shown = Vec::new();
    terminal::escape(bytes, &mut shown);
    let shown = String::from_utf8(shown).unwrap();
    assert!(!shown.contains(terminal::steers));
    let typed = terminal::unescape(&shown);
    assert!(bytes.contains(&b'\\') || typed == bytes);
}
