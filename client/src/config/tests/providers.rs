//! Placeholders, and the config providers that resolve them.

use tempfile::TempDir;

use crate::config::{Role, Settings};
use crate::{Client, ClientBuilder, Credentials, ErrorKind, Result, Sasl};

const DECLARED: &str = "config.providers=file, dir,env\n\
    config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider\n\
    config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider\n\
    config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider\n";
const LOGIN: &str = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=u\n";

/// A directory, which `@` stands for in properties.
struct Secrets(TempDir);

impl Secrets {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("in")).unwrap();
        for (name, text) in [
            (
                "in/file",
                "\u{feff}pw=old\r\npw = hunter2 \r\nsasl.password=a\\\\b\\q\\\r\n c\r\nloop=${file:x:y}\r\nms=7\r\nbroken=\\uhunter2",
            ),
            ("in/pw", "hunter2\n"),
            ("inner", "pw=hunter2"),
        ] {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        Self(dir)
    }

    fn builder(&self, text: &str) -> Result<ClientBuilder> {
        let text = text.replace('@', &super::with_slashes(self.0.path()));
        Client::builder().check_for(Role::Producer).properties(text)
    }

    fn settings(&self, text: &str) -> Result<Settings> {
        let mut builder = self.builder(text)?;
        builder.resolve().map(|()| builder.settings)
    }

    /// The error for these properties, which says `cause` and shows no secret.
    fn refusal(&self, text: &str, cause: &str) {
        let error = self.settings(text).unwrap_err();
        let said = format!("{error} {:?}", self.builder(text));
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(said.contains(cause) && said.contains(", line "), "{error}");
        assert!(!said.contains("hunter2"), "{said}");
    }
}

#[test]
fn each_provider_gives_what_apaches_does() {
    let secrets = Secrets::new();
    for (value, resolved) in [
        ("${file:@/in/file:pw}", "hunter2"),
        ("${file:@/in/file:sasl.password}", r"a\bqc"),
        ("${file:@/in/file:loop}", "${file:x:y}"),
        ("${dir:@/in:pw}", "hunter2"),
        ("${env:CARGO_PKG_NAME}", env!("CARGO_PKG_NAME")),
        ("a${file:@/in/file:ms}$${file:@/in/file:ms}}", "a7$7}"),
        ("${HOST} ${a b:c} ${", "${HOST} ${a b:c} ${"),
    ] {
        // A provider may be declared after its use.
        let settings = secrets.settings(&format!("client.id={value}\n{DECLARED}"));
        assert_eq!(settings.unwrap().client.client_id, resolved);
    }
}

#[test]
fn a_provider_whose_placeholders_would_be_missed_is_refused() {
    let declared = DECLARED.replace("env", "my/env");
    let text = format!("{declared}{LOGIN}sasl.password=${{my/env:PASSWORD}}");
    Secrets::new().refusal(&text, "a provider's name may have only");
}

#[test]
fn a_mounted_secret_with_a_line_end_fits_into_a_jaas_option() {
    let text =
        format!("{DECLARED}{LOGIN}sasl.jaas.config=M required password=\"${{dir:@/in:pw}}\";");
    assert!(
        Secrets::new()
            .settings(&text)
            .unwrap()
            .client
            .sasl
            .is_some()
    );
}

#[test]
fn a_placeholder_that_is_not_resolved_is_never_a_password() {
    let secrets = Secrets::new();
    for (value, cause) in [
        ("${vault:hunter2}", "provider is not declared"),
        ("${file:hunter2", "without its closing brace"),
        ("x${hunter2}", "nothing has replaced"),
        (
            "${file:@/none:pw}",
            "/none:pw} cannot be resolved: cannot read the file",
        ),
        ("${file:@/in/file:PW}", "has no such key"),
        ("${file:@/in/file:broken}", "line 7 of the file"),
        ("${file:pw}", "needs ${provider:path:key}"),
        (
            "${file:@/in/file:pw\" other=\"hunter2}",
            "${file:...} cannot be resolved",
        ),
        ("${dir:@/in:../inner}", "the name of a file"),
        ("${dir:@:in}", "cannot read the file"),
        ("${env:STEADY_NO_SUCH_VARIABLE}", "is not set"),
        ("${env:/a:b}", "takes no path"),
        (&"${dir:@/in:pw}".repeat(33), "over 32 placeholders"),
    ] {
        secrets.refusal(&format!("{DECLARED}{LOGIN}sasl.password={value}"), cause);
    }
    let undeclared = format!("{LOGIN}sasl.password=${{file:@/in/file:pw}}");
    secrets.refusal(&undeclared, "provider is not declared");
}

#[test]
fn what_a_provider_gave_is_in_no_error() {
    let secrets = Secrets::new();
    for key in ["linger.ms", "security.protocol", "request.timeout.ms"] {
        secrets.refusal(&format!("{DECLARED}{key}=${{dir:@/in:pw}}"), "give ");
    }
}

#[test]
fn a_declaration_that_cannot_be_honoured_is_refused() {
    let secrets = Secrets::new();
    for (line, cause) in [
        (
            "file.class=com.example.hunter2",
            "Java classes cannot be loaded",
        ),
        (
            "file.param.allowed.path=@",
            "takes only class and param.allowed.paths",
        ),
        (
            "env.param.allowed.paths=@",
            "takes only class and param.allowlist.pattern",
        ),
        ("file.param.allowed.paths=src", "absolute paths"),
        ("dir.param.allowed.paths=@,@/none", "that exist"),
        ("env.param.allowlist.pattern=a)|(.*", "regular expression"),
    ] {
        secrets.refusal(&format!("{DECLARED}config.providers.{line}"), cause);
    }
}

#[test]
fn a_provider_reads_only_what_it_is_allowed_to() {
    let secrets = Secrets::new();
    let text = |value| {
        format!(
            "{DECLARED}client.id={value}\n\
             config.providers.file.param.allowed.paths=@/in\n\
             config.providers.dir.param.allowed.paths=@/in/\n\
             config.providers.env.param.allowlist.pattern=CARGO_PKG|CARGO_PKG_N.*"
        )
    };
    for allowed in [
        "${file:@/in/file:pw}",
        "${dir:@/in:pw}",
        "${env:CARGO_PKG_NAME}",
    ] {
        secrets.settings(&text(allowed)).unwrap();
    }
    for outside in [
        "${file:@/inner:pw}",
        "${file:@/in/../inner:pw}",
        "${dir:@:inner}",
    ] {
        secrets.refusal(&text(outside), "outside the provider's allowed.paths");
    }
    secrets.refusal(&text("${env:CARGO_PKG_VERSION}"), "allowlist.pattern");
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("../inner", secrets.0.path().join("in/link")).unwrap();
        secrets.refusal(&text("${dir:@/in:link}"), "allowed.paths");
    }
}

#[test]
fn a_later_setting_overrides_a_placeholder() {
    let text = format!(
        "{LOGIN}sasl.password=${{PW}}\nbootstrap.servers=${{a:b}}\nclient.id=${{a:b}}\n\
         request.timeout.ms=${{a:b}}\nconnect.timeout.ms=${{a:b}}\nlinger.ms=${{a:b}}"
    );
    let second = std::time::Duration::from_secs(1);
    let builder = Secrets::new().builder(&text).unwrap();
    let builder = builder
        .bootstrap("a")
        .client_id("b")
        .request_timeout(second);
    let builder = builder
        .connect_timeout(second)
        .sasl(Sasl::plain(Credentials::new("u", "p")));
    let error = builder.clone().resolve().unwrap_err();
    assert!(error.to_string().contains("line 9: linger.ms"), "{error}");
    builder
        .property("linger.ms", "1")
        .unwrap()
        .resolve()
        .unwrap();
}

#[test]
fn a_placeholder_keeps_its_place_among_properties_that_overlap() {
    let (memory, buffer) = ("memory.max.bytes", "buffer.memory");
    for (first, second) in [(memory, buffer), (buffer, memory)] {
        let text = format!("{DECLARED}{first}=${{file:@/in/file:ms}}\n{second}=9000");
        let settings = Secrets::new().settings(&text).unwrap();
        assert_eq!(settings.producer.memory_max_bytes, 9000);
    }
}
