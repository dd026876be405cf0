//! What all commands share: profiles, confirmation, the counter, and usage errors.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use rustix::process::Signal;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use steady_kafka_integration_tests::in_time;
use steady_kafka_testkit::TestCluster;
use tempfile::TempDir;

use crate::run::{Ended, Run, cluster, command, on};

/// A config folder with these profiles.
fn folder(profiles: &[(&str, &TestCluster)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join("steady")).unwrap();
    for (name, cluster) in profiles {
        let text = format!(
            "bootstrap.servers={}\nclient.id={name}",
            cluster.bootstrap()
        );
        std::fs::write(
            folder.path().join(format!("steady/{name}.properties")),
            text,
        )
        .unwrap();
    }
    folder
}

async fn run_in(folder: &Path, variables: &[(&str, &str)], words: &str) -> Ended {
    let mut command = command(words);
    command.env("XDG_CONFIG_HOME", folder);
    Run::of(command.envs(variables.iter().copied())).end().await
}

#[tokio::test]
async fn a_cluster_comes_from_one_place_and_gets_no_settings_of_another() {
    let (usual, other) = (cluster(1), cluster(1));
    let folder = folder(&[("default", &usual), ("other", &other)]);
    let (path, address) = (folder.path(), other.bootstrap());
    let file = path.join("own.properties");
    std::fs::write(&file, format!("bootstrap.servers={address}")).unwrap();
    let chosen = [("STEADY_PROFILE", "other")];
    let described = [
        ("STEADY_DEFAULT_BOOTSTRAP_SERVERS", &*address),
        ("STEADY_DEFAULT_CLIENT_ID", "variable"),
    ];
    let own = [("K_BOOTSTRAP_SERVERS", &*address)];
    for (variables, flags, cluster, client_id) in [
        (&[][..], String::new(), &usual, "default"),
        (&[], "-X linger.ms=1".into(), &usual, "default"),
        (&[], "--profile other".into(), &other, "other"),
        (&chosen, String::new(), &other, "other"),
        (&described, String::new(), &other, "variable"),
        (&described, "--profile default".into(), &usual, "default"),
        (&described, format!("-b {address}"), &other, "steady-kafka"),
        (
            &chosen,
            format!("-F {}", file.display()),
            &other,
            "steady-kafka",
        ),
        (&own, "--env K".into(), &other, "steady-kafka"),
        (
            &[],
            format!("-X Metadata_Broker_List={address}"),
            &other,
            "steady-kafka",
        ),
    ] {
        let before = cluster.requests().len();
        run_in(path, variables, &format!("cluster {flags}"))
            .await
            .quiet();
        let requests = cluster.requests();
        assert_eq!(
            requests[before].client_id(),
            client_id,
            "{variables:?} {flags}"
        );
    }
    let both = [chosen[0], described[0]];
    for (variables, flags, cause) in [
        (&both[..], String::new(), "both describe a default cluster"),
        (
            &[],
            format!("--profile other -b {address}"),
            "cannot be used with",
        ),
        (
            &[],
            format!("--profile other -X bootstrap.servers={address}"),
            "its own brokers",
        ),
        (&[], "--profile ../own".into(), "takes a name"),
        (&[], "--profile absent".into(), "absent.properties"),
    ] {
        run_in(path, variables, &format!("cluster {flags}"))
            .await
            .expect(2, cause);
    }
}

#[tokio::test]
async fn a_registry_on_the_command_line_gets_no_login_of_a_profile() {
    let (folder, registry) = (
        folder(&[]),
        steady_kafka_testkit::TestRegistry::listen(0).unwrap(),
    );
    // A source that is not known is an error wherever the profile is read.
    let url = registry.url();
    let named = [
        ("STEADY_DEFAULT_BASIC_AUTH_CREDENTIALS_SOURCE", "unknown"),
        ("STEADY_DEFAULT_SCHEMA_REGISTRY_URL", &*url),
    ];
    run_in(folder.path(), &named, "schemas list")
        .await
        .expect(2, "basic.auth");
    for flag in ["-r ", "-X schema.registry.url="] {
        let words = format!("schemas list {flag}{}", registry.url());
        run_in(folder.path(), &named, &words).await.quiet();
    }
}

#[tokio::test]
async fn exec_inherits_no_secret_from_the_variables() {
    let cluster = cluster(1);
    cluster.partition("t", 0).append(["v"]);
    let variables = [
        ("K_BASIC_AUTH_USER_INFO", "ann:hunter2"),
        ("K_SCHEMA_REGISTRY_SSL_KEY_PASSWORD", "hunter2"),
        ("STEADY_DEFAULT_SASL_PASSWORD", "hunter2"),
        ("K_CLIENT_ID", "public"),
    ];
    let words = format!(
        "consume -b {} -t t -e --env K --exec env",
        cluster.bootstrap()
    );
    let ended = run_in(folder(&[]).path(), &variables, &words).await;
    ended.expect(0, "");
    assert!(ended.stdout.contains("K_CLIENT_ID=public") && !ended.stdout.contains("hunter2"));
}

#[tokio::test]
async fn nothing_is_deleted_without_consent_and_the_cluster_is_named() {
    let cluster = cluster(1);
    cluster.group("g").commit("t", 0, 0);
    let folder = folder(&[("default", &cluster)]);
    let named = format!("the cluster at {}", cluster.bootstrap());
    for words in [
        "topics delete t",
        "groups delete g",
        "groups delete-offsets g -t t",
        "acls delete -t t --principal User:ann --operation read",
        "users delete ann",
        "tokens expire id",
        "transactions abort x",
    ] {
        let ended = run_in(folder.path(), &[], words).await;
        ended.expect(2, "Give --execute");
        ended.expect(2, &named);
    }
    assert_eq!(cluster.group("g").committed("t"), [Some(0)]);
    let ended = run_in(folder.path(), &[], "topics delete -t t --execute").await;
    ended.expect(0, "from profile \"default\"");
    assert!(!cluster.topic("t").exists());
}

/// The two ends of a terminal: the user's, and the program's.
fn terminal() -> (File, File) {
    let user = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&user).and_then(|()| unlockpt(&user)).unwrap();
    let name = ptsname(&user, []).unwrap().into_string().unwrap();
    let program = File::options().read(true).write(true).open(name).unwrap();
    (user.into(), program)
}

/// What the terminal shows until it holds `words`, or until the program has gone.
async fn shown(user: &File, words: &'static str) -> String {
    let mut user = user.try_clone().unwrap();
    let read = tokio::task::spawn_blocking(move || {
        let (mut text, mut bytes) = (String::new(), [0; 256]);
        while !text.contains(words)
            && let Ok(count @ 1..) = user.read(&mut bytes)
        {
            text += &String::from_utf8_lossy(&bytes[..count]);
        }
        text
    });
    in_time(words, read).await.unwrap()
}

#[tokio::test]
async fn a_terminal_is_asked_before_a_topic_is_deleted() {
    let cluster = cluster(1);
    for (answer, code) in [("\n", 1), ("no\n", 1), ("yes\n", 0)] {
        let (mut user, program) = terminal();
        let mut delete = command(&format!("topics delete t -b {}", cluster.bootstrap()));
        let run = Run::of(delete.stdin(program.try_clone().unwrap()).stderr(program));
        assert!(
            shown(&user, "Type yes")
                .await
                .contains("delete topic \"t\"")
        );
        user.write_all(answer.as_bytes()).unwrap();
        assert_eq!(run.end().await.code, code);
        assert_eq!(cluster.topic("t").exists(), code == 1);
    }
}

#[tokio::test]
async fn the_counter_shows_only_where_no_other_program_can_be_printing() {
    let cluster = cluster(1);
    cluster.partition("t", 0).append(["v"]);
    let start = |flags: &str, is_piped: bool| {
        let (user, program) = terminal();
        let mut consume = command(&format!("consume -t t {flags} -b {}", cluster.bootstrap()));
        let file = tempfile::NamedTempFile::new().unwrap();
        if !is_piped {
            consume.stdout(file.reopen().unwrap());
        }
        (user, Run::of(consume.stderr(program)), file)
    };
    let (mut piped, quiet) = (start("", true), start("-q", false));
    piped.1.line().await;
    steady_kafka_integration_tests::soon("the record", async || {
        quiet.2.as_file().metadata().unwrap().len() > 0
    })
    .await;
    // This one has started last, so the others have had the time to draw.
    let counted = start("", false);
    assert!(
        shown(&counted.0, "records printed")
            .await
            .contains("records printed")
    );
    for (user, run, _) in [piped, quiet] {
        run.signal(Signal::INT);
        run.end().await;
        assert!(!shown(&user, "records").await.contains("records"));
    }
}

#[tokio::test]
async fn a_usage_error_repeats_no_secret_and_steers_no_terminal() {
    for words in [
        "hunter2=x",
        "-X sasl.password=hunter2",
        "-X sasl.password hunter2 cluster",
        "cluster hunter2",
        "cluster --property sasl.password hunter2",
        "cluster -X sasl.password= hunter2",
        "cluster -X sasl.password=a --hunter2",
        "cluster --password=hunter2",
        "cluster --sasl.password:hunter2",
        "cluster --json=sasl.password=hunter2",
        "cluster -b ann:hunter2@127.0.0.1:1",
        "cluster -b sasl.password=hunter2",
        "cluster -F sasl.password=hunter2",
        "cluster --profile sasl.password=hunter2",
        "cluster -X sasl.password=\"hunter2\"",
        "consume -t t -c sasl.password=hunter2",
        "consume -t t -o sasl.password=hunter2",
        "consume -t t --on-gap http://ann:hunter2@127.0.0.1",
        "copy -t t --to u -G g --transactional-id x -b 127.0.0.1:1 --to-brokers 127.0.0.1:1 --to-property hunter2",
        "\x1b[2J",
        "cluster --\x1b[2J",
        "consume -t t -c \x1b[2J",
        "consume -t t --on-gap \u{9b}2J",
    ] {
        let ended = Run::start(words).end().await;
        ended.expect(2, "error: ");
        let steers = ended.stderr.contains(['\x1b', '\u{9b}']);
        assert!(
            !ended.stderr.contains("hunter2") && !steers,
            "{words}: {ended:?}"
        );
    }
    Run::start("consume -t t -c many")
        .end()
        .await
        .expect(2, "'many'");
    Run::start("clustre").end().await.expect(2, "'cluster'");
}

#[tokio::test]
async fn a_listing_takes_a_topic_and_gives_json() {
    let cluster = cluster(1);
    cluster.topic("u").create(1);
    for words in ["topics list -J", "topics describe -J"] {
        let row = on(&cluster, words).end().await.quiet();
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&row).unwrap()["topic"],
            "t"
        );
    }
}

#[tokio::test]
async fn advice_names_a_flag() {
    let cluster = cluster(1);
    cluster.partition("t", 0).append(["a", "b"]);
    cluster.partition("t", 0).delete_records_before(1);
    cluster.group("g").commit("t", 0, 0);
    for (words, flag) in [
        ("consume -G g -e", "--on-gap earliest"),
        ("redrive -G r", "--skip-invalid"),
        (
            "consume --exec true --batch 2 --batch-wait 9h -G h",
            "--batch-wait",
        ),
    ] {
        let ended = on(&cluster, words).end().await;
        assert!(ended.code != 0 && ended.stderr.contains(flag), "{ended:?}");
        assert!(!ended.stderr.contains("seek"), "{ended:?}");
    }
}
