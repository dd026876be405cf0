//! What the loader makes of users' files, variables and mistakes.

use std::time::Duration;

use proptest::prelude::*;

use crate::config::load::Loader;
use crate::config::{Compression, Property, Role, SecurityProperties, Settings};
use crate::{Client, ClientBuilder, ErrorKind, Result};

/// The settings and the warnings.
fn read(source: impl FnOnce(&mut Loader<'_>) -> Result<()>) -> Result<(Settings, Vec<String>)> {
    let (mut settings, mut security) = (Settings::default(), SecurityProperties::default());
    let mut unresolved = Default::default();
    let mut loader = Loader::new(&mut settings, &mut security, &mut unresolved);
    source(&mut loader)?;
    let warnings = loader.warnings;
    Ok((settings, warnings))
}

fn load(text: &str) -> (Settings, Vec<String>) {
    read(|loader| loader.text("f", text)).unwrap()
}

/// Why a client with these properties cannot be built.
fn refusal(text: &str) -> String {
    let builder = Client::builder().check_for(Role::Producer);
    let built = builder.check_for(Role::Consumer).properties(text);
    let error = built.and_then(|mut builder| builder.resolve()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    error.to_string()
}

fn from_file(bytes: &[u8]) -> Result<ClientBuilder> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Client::builder().properties_file(&file)
}

#[test]
fn java_and_librdkafka_spellings_give_the_same_settings() {
    let (java, warnings) = load(
        "bootstrap.servers=a:1,b:2\nlinger.ms=7\ndelivery.timeout.ms=900\ncompression.type=LZ4\n\
         buffer.memory=2048\nacks=ALL\nmax.partition.fetch.bytes=500\nfetch.max.wait.ms=3\n\
         partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor,\\\n\
         org.apache.kafka.clients.consumer.RoundRobinAssignor",
    );
    let (kcat, more) = load(
        "metadata.broker.list=\"a:1, b:2\"\nqueue.buffering.max.ms=6.5\ntopic.message.timeout.ms=900\n\
         topic.compression.codec=lz4\nqueue.buffering.max.kbytes=2\ntopic.request.required.acks=-1\n\
         fetch.message.max.bytes=500\nfetch.wait.max.ms=3\n\
         partition.assignment.strategy=cooperative-sticky, roundrobin",
    );
    assert_eq!(format!("{java:?}"), format!("{kcat:?}"));
    assert_eq!(java.client.bootstrap.len(), 2);
    assert_eq!(java.producer.linger, Duration::from_millis(7));
    assert_eq!(java.producer.memory_max_bytes, 2048);
    assert_eq!(java.producer.compression, Compression::Lz4);
    assert_eq!(
        java.consumer.text("partition.assignment.strategy"),
        Some("cooperative-sticky,roundrobin")
    );
    assert_eq!([warnings, more].concat(), [""; 0]);
}

#[test]
fn special_values_give_the_settings_of_ordinary_ones() {
    for (special, ordinary) in [
        (
            "topic.message.timeout.ms=0",
            "delivery.timeout.ms=2147483647",
        ),
        (
            "topic.metadata.refresh.interval.ms=-1",
            "metadata.max.age.ms=2147483647",
        ),
        (
            "metadata.max.age.ms=9223372036854775807",
            "metadata.max.age.ms=2147483647",
        ),
        (
            "queue.buffering.max.kbytes=2147483647",
            "buffer.memory=2199023254528",
        ),
        ("fetch.max.bytes=0", "fetch.max.bytes=1"),
        ("batch.size=0x100", "batch.size=256"),
        ("linger.ms=0.125", "linger.ms=1"),
        (
            "gapless=T\nenable.idempotence=1\nallow.auto.create.topics=0",
            "gapless=true",
        ),
        (
            "compression.type=lz4\ntopic.compression.codec=inherit",
            "compression.type=lz4",
        ),
        (
            "bootstrap.servers=:9093",
            "bootstrap.servers=localhost:9093",
        ),
        ("partitioner.class=\nssl.crl.location=", ""),
        ("enable.sasl.oauthbearer.unsecure.jwt=f", ""),
    ] {
        let settings = |text| format!("{:?}", load(text).0);
        assert_eq!(settings(special), settings(ordinary));
        assert!(!settings(special).contains("Config"), "{special}");
    }
}

#[test]
fn every_special_value_is_accepted() {
    for (keys, numbers, ..) in crate::config::table::SPECIAL {
        for (key, number) in keys
            .split(' ')
            .flat_map(|key| [(key, numbers.start()), (key, numbers.end())])
        {
            let builder = Client::builder()
                .check_for(Role::Producer)
                .check_for(Role::Consumer);
            builder
                .property(key, number.to_string())
                .unwrap()
                .resolve()
                .unwrap();
        }
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = "\u{feff}client.id = é\r\n# Zürich\r\nLinger.Ms=9";
    let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let latin1 = b"client.id=\\u00e9\n# Z\xfcrich\nlinger.ms=9\n".to_vec();
    for bytes in [
        text.into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        latin1,
    ] {
        let settings = from_file(&bytes).unwrap().settings;
        assert_eq!(settings.client.client_id, "é");
        assert_eq!(settings.producer.linger, Duration::from_millis(9));
    }
}

#[test]
fn a_file_that_cannot_be_read_truly_is_refused() {
    for (bytes, cause) in [
        (
            &b"\nclient.id=Z\xfcrich"[..],
            "line 2: client.id: the value is not valid UTF-8",
        ),
        (b"a\0=\0b\0", "UTF-16 without a byte order mark"),
        (&[b'#'; (1 << 20) + 1], "over 1 MiB"),
    ] {
        let error = from_file(bytes).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains(".tmp"), "{error}");
    }
}

#[test]
fn a_bad_value_names_its_line_and_what_to_give() {
    for (line, message) in [
        (
            "linger.ms=soon",
            "linger.ms=soon: give 0 to 2147483647 milliseconds",
        ),
        ("linger.ms=2147483648", "linger.ms=2147483648: give 0 to"),
        ("linger.ms=30.000", "linger.ms=30.000: give 0 to"),
        ("batch.size=-1", "batch.size=-1: give a number from 1 to"),
        (
            "compression.type=xz",
            "compression.type=xz: give one of none, gzip",
        ),
        (
            "broker.version.min=0.8.2",
            "broker.version.min=0.8.2: give a Kafka version",
        ),
        ("acks=", "acks=: give one of all, -1, 1"),
        ("acks=1", "acks=1: this would weaken a guarantee"),
        (
            "enable.idempotence=false",
            "enable.idempotence=false: this would weaken",
        ),
        (
            "dir=C:\\\nlinger.ms=1",
            "a backslash at the end of a line makes linger.ms part",
        ),
    ] {
        let error = refusal(&format!("# note\n{line}"));
        assert!(error.contains(&format!("line 2: {message}")), "{error}");
    }
    assert!(refusal("linger.ms=5 # short").contains("A comment needs a line of its own"));
}

#[test]
fn an_error_stops_only_the_kind_of_client_that_reads_the_property() {
    use Role::{Consumer, Producer};
    for (line, stopped) in [
        ("acks=0", Some(Producer)),
        ("transactional.id=x", Some(Producer)),
        ("enable.idempotence=false", Some(Producer)),
        ("partitioner.class=com.example.Mine", Some(Producer)),
        (r"linger.ms=\x", Some(Producer)),
        ("check.crcs=false", Some(Consumer)),
        ("allow.auto.create.topics=true", Some(Consumer)),
        ("session.timeout.ms=soon", Some(Consumer)),
        ("ssl.client.auth=none", None),
        ("sasl.enabled.mechanisms=PLAIN", None),
    ] {
        let mut builder = Client::builder().properties(format!("\n{line}")).unwrap();
        builder.resolve().unwrap();
        for role in [Producer, Consumer] {
            let error = builder.clone().check_for(role).resolve().err();
            assert_eq!(error.is_some(), stopped == Some(role), "{line}");
            assert!(error.is_none_or(|e| e.to_string().contains("line 2")));
        }
    }
}

#[test]
fn a_later_value_takes_the_place_of_a_wrong_one() {
    let builder = Client::builder().check_for(Role::Producer);
    let builder = builder.properties("acks=0\nlinger.ms=soon").unwrap();
    let mut builder = builder.property("request.required.acks", "all").unwrap();
    assert!(
        builder
            .resolve()
            .unwrap_err()
            .to_string()
            .contains("line 2")
    );
    builder
        .property("linger.ms", "1")
        .unwrap()
        .resolve()
        .unwrap();
}

#[test]
fn a_value_with_two_readings_is_refused_with_both_and_the_way_to_choose() {
    for (line, readings, remedy) in [
        (
            r"client.id=a\\b",
            r"Java reads `a\b`, and librdkafka `a\\b`",
            r"\u005c",
        ),
        (
            r"ssl.ca.location=C:\temp",
            r"Java reads `C:<U+0009>emp`, and librdkafka `C:\temp`",
            r"\\ or /",
        ),
        (r"ssl.ca.location=C:\_ca", "Java reads `C:_ca`", r"\\ or /"),
        (r"ssl.ca.location=C:\users", "Java refuses it", r"\\ or /"),
        (
            r"ssl.key.password=hunter2\$",
            "librdkafka keeps it",
            r"\u005c",
        ),
        (
            "client.id=a\\\nhunter2",
            "Java joins the next line",
            r"\u005c",
        ),
    ] {
        let error = refusal(line);
        assert!(
            error.contains(readings) && error.contains(remedy),
            "{error}"
        );
        assert!(
            error.contains("line 1") && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn a_key_without_effect_gets_one_warning() {
    let (_, warnings) =
        load("lingre.ms=1\nretries=3\nspring.profile=C:\\x\nclient.id=a\nclient.id=b");
    assert_eq!(
        warnings,
        [
            "f, line 1: \"lingre.ms\" is not a known property (did you mean linger.ms?). It is ignored",
            "f, line 2: retries has no effect: a send is retried, in order, until delivery.timeout.ms",
            "f, line 3: \"spring.profile\" is not a known property. It is ignored",
            "f, line 5: client.id is set again, and this later value wins",
        ]
    );
}

#[test]
fn an_unknown_key_set_on_its_own_is_an_error() {
    let error = Client::builder().property("lingre.ms", "1").unwrap_err();
    assert!(
        error.to_string().contains("did you mean linger.ms?"),
        "{error}"
    );
}

#[test]
fn a_key_about_security_is_never_ignored() {
    for key in [
        "security.protocol",
        "SECURITY_PROTOCOL",
        "securty.protocol",
        "spring.kafka.security.protocol",
        "ssl.no.such.key",
        "sasl.jaas.config",
    ] {
        assert!(refusal(&format!("{key}=x")).contains("line 1"), "{key}");
    }
    let builder = Client::builder().properties("security.protocol=PLAINTEXT");
    builder.unwrap().resolve().unwrap();
}

#[test]
fn no_message_shows_a_secret() {
    for text in [
        "sasl.jaas.config=hunter2",
        "sasl.pasword=hunter2",
        "basic.auth.user.info=me:hunter2",
        "hunter2",
        "hunter2.x",
        "hunter2==",
        "linger.ms=5 password hunter2",
        "linger.ms=5\\\npassword=hunter2",
        "bootstrap.servers=a:1 sasl.password=hunter2",
        "bootstrap.servers=me:hunter2@a:1",
    ] {
        let warned = read(|loader| loader.text("f", text)).map(|(_, warnings)| warnings);
        let built = Client::builder().check_for(Role::Producer).properties(text);
        let resolved = built.clone().and_then(|mut builder| builder.resolve());
        let said = format!("{warned:?} {built:?} {resolved:?}");
        assert!(
            said.contains("line 1") && !said.contains("hunter2"),
            "{said}"
        );
    }
}

#[test]
fn variables_with_the_prefix_are_read() {
    let variables = [
        ("K_LINGER_MS", "8"),
        ("K_BATCH_SIZE", ""),
        ("K_HOME", "/k"),
        ("KX_ACKS", "0"),
    ];
    let variables = || {
        variables
            .iter()
            .map(|(name, value)| (name.into(), value.into()))
    };
    for prefix in ["K", "K_"] {
        let (settings, warnings) = read(|loader| loader.variables(prefix, variables())).unwrap();
        assert_eq!(settings.producer.linger, Duration::from_millis(8));
        assert!(matches!(&warnings[..], [only] if only.starts_with("the variable K_HOME: ")));
    }
    assert!(read(|loader| loader.variables("", variables())).is_err());
}

#[test]
fn a_partitioner_is_honoured_or_refused() {
    let (settings, _) = load("topic.partitioner=FNV1A_random\nenable.gapless.guarantee=True");
    assert_eq!(
        settings.producer.partitioning,
        Some(crate::Partitioning::Fnv1a)
    );
    assert!(settings.producer.gapless);
    assert!(refusal("partitioner.class=com.example.Mine").contains("give one of murmur2"));
}

#[test]
fn only_a_promise_of_0_10_or_later_skips_the_probe() {
    for (version, skips) in [("0.9.0.1", false), ("0.10", true), ("4", true)] {
        let (settings, _) = load(&format!("broker.version.min={version}"));
        assert_eq!(settings.client.skip_probe, skips, "{version}");
    }
}

#[test]
fn a_value_from_a_builder_has_the_same_range() {
    for timeout in [Duration::ZERO, Duration::MAX] {
        let error = Client::builder()
            .request_timeout(timeout)
            .resolve()
            .unwrap_err();
        assert!(error.to_string().contains("request.timeout.ms"), "{error}");
    }
    assert!(
        Client::builder()
            .client_id("x".repeat(40_000))
            .resolve()
            .is_err()
    );
}

#[test]
fn every_stated_default_is_the_real_one() {
    for property in Property::all() {
        if let Some(default) = property.default_value() {
            let (settings, _) = load(&format!("{}={default}", property.name()));
            let name = property.name();
            assert_eq!(
                format!("{settings:?}"),
                format!("{:?}", Settings::default()),
                "{name}"
            );
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn whatever_the_loader_accepts_is_in_range(
        property in prop::sample::select(Property::all().collect::<Vec<_>>()),
        value in "-?[0-9]{0,21}(\\.[0-9])?|\\PC{0,12}",
    ) {
        match read(|loader| loader.property(property.name(), &value)) {
            Ok((settings, _)) => {
                prop_assert!(settings.validate().is_ok());
                let kept = settings.producer.mistakes.check().and(settings.consumer.mistakes.check());
                prop_assert!(kept.err().is_none_or(|e| e.to_string().starts_with(property.name())));
            }
            Err(error) => prop_assert!(error.to_string().starts_with(property.name())),
        }
    }
}

#[test]
fn quotation_marks_mean_the_same_from_every_source_and_for_every_property_but_passwords() {
    type Source = fn(&mut Loader<'_>, &str, &str) -> Result<()>;
    let sources: [Source; 3] = [
        |loader, key, value| loader.text("f", &format!("{key}={value}")),
        |loader, key, value| loader.property(key, value),
        |loader, key, value| {
            let variable = (format!("K_{key}").into(), value.into());
            loader.variables("K", [variable].into_iter())
        },
    ];
    let outcome = |source: Source, key: &str, value: &str| {
        let (mut settings, mut security) = Default::default();
        let mut unresolved = Default::default();
        let mut loader = Loader::new(&mut settings, &mut security, &mut unresolved);
        let loaded = source(&mut loader, key, value);
        let kept = security.filled(key).map(|given| given.value.clone());
        format!("{loaded:?} {settings:?} {kept:?} {unresolved:?}")
    };
    for (source, property) in sources
        .iter()
        .flat_map(|&it| Property::all().map(move |p| (it, p)))
    {
        let (key, value) = (property.name(), property.default_value());
        let value = value.unwrap_or("hunter2".into());
        for quoted in [
            format!("\"{value}\""),
            format!("'{value}'"),
            format!("“{value}”"),
        ] {
            let read = outcome(source, key, &quoted);
            match crate::config::quotes::is_password(property) {
                true => assert!(read.contains("quotation marks") && !read.contains("hunter2")),
                false => assert_eq!(read, outcome(source, key, &value), "{key}"),
            }
        }
    }
}

#[test]
fn a_value_that_is_partly_quoted_is_refused() {
    for value in ["\"a", "\"a\" # note", "\"a\",\"b\"", "'a\""] {
        assert!(
            refusal(&format!("client.id={value}")).contains("quotation mark"),
            "{value}"
        );
    }
    assert_eq!(
        load("client.id=it's \"b\"").0.client.client_id,
        "it's \"b\""
    );
}
