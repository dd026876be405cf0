//! MIT's Kerberos KDC on loopback. It uses none of the machine's own Kerberos files.

use std::ffi::OsString;
use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use tokio::net::TcpStream;
use tokio::sync::{Mutex, OnceCell};

use crate::ports::Ports;
use crate::process::{self, Scratch, Server};
use crate::{ClusterBuilder, V0_10_2, soon, unique};

/// The KDC of the realm `STEADY.TEST`, which knows the brokers as `kafka/localhost`.
pub struct Kdc {
    server: Option<Server>,
    /// `kadmin.local` fails if another is changing the database.
    admin: Mutex<()>,
    dir: Scratch,
    _ports: Ports,
}

impl Kdc {
    /// The one that all tests share, started on first use.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Kdc> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    /// The clients' `krb5.conf`.
    pub fn config_file(&self) -> PathBuf {
        self.path("krb5.conf")
    }

    /// A `krb5.conf` that has the realm's KDC at another port of loopback.
    pub fn config_file_for_port(&self, port: u16) -> PathBuf {
        self.write(&unique("krb5.conf"), client_config(port))
    }

    /// A path in a directory that lasts as long as the KDC.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Adds a principal, with `options` of kadmin's `addprinc`, and returns its keytab.
    pub async fn add(&self, principal: &str, options: &str) -> PathBuf {
        let add = format!("addprinc -randkey +requires_preauth {options} {principal}");
        self.administer(&add).await;
        self.change_key(principal).await
    }

    /// Gives a principal a new key, and returns a new keytab that has it.
    pub async fn change_key(&self, principal: &str) -> PathBuf {
        let keytab = self.path(&unique("keytab"));
        let export = format!("ktadd -k {} {principal}", keytab.display());
        self.administer(&export).await;
        keytab
    }

    /// Runs one command of kadmin.
    pub async fn administer(&self, command: &str) {
        let _alone = self.admin.lock().await;
        self.run(&format!("kadmin.local -p admin {command}")).await;
    }

    /// Runs a Kerberos tool, whose arguments are separated by spaces. Panics if it fails.
    pub async fn run(&self, command: &str) {
        let result = self.try_run(command).await;
        result.unwrap_or_else(|why| panic!("{command}: {why}"));
    }

    /// [`run`](Self::run) for a tool that may fail.
    pub async fn try_run(&self, command: &str) -> Result<Vec<u8>, String> {
        process::run(&self.line(command), b"").await
    }

    /// How many tickets for a broker the KDC has issued to `principal`.
    pub fn tickets_issued(&self, principal: &str) -> usize {
        let issued = format!(" {principal}@STEADY.TEST for kafka/localhost@");
        let log = fs::read_to_string(self.path("kdc.log")).unwrap();
        let lines = log.lines().filter(|line| line.contains("ISSUE"));
        lines.filter(|line| line.contains(&issued)).count()
    }

    /// Gives every broker of `plan` a listener with Kerberos. Before 0.10.2 a listener must
    /// be named after its protocol.
    pub fn listener(&self, plan: ClusterBuilder, name: &str, protocol: &str) -> ClusterBuilder {
        let module = format!(
            "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true \
             keyTab=\"{}\" principal=\"kafka/localhost@STEADY.TEST\";",
            self.path("kafka.keytab").display()
        );
        let config = format!("-Djava.security.krb5.conf={}", self.config_file().display());
        let plan = (plan.listener(name, protocol).jvm_flag(&config))
            .property("sasl.kerberos.service.name", "kafka");
        if plan.version > V0_10_2 {
            let prefix = format!("listener.name.{}", name.to_lowercase());
            return plan
                .property(&format!("{prefix}.sasl.enabled.mechanisms"), "GSSAPI")
                .property(&format!("{prefix}.gssapi.sasl.jaas.config"), module);
        }
        let jaas = self.write(&unique("jaas"), format!("KafkaServer {{ {module} }};"));
        plan.jvm_flag(&format!(
            "-Djava.security.auth.login.config={}",
            jaas.display()
        ))
        .jvm_flag("-Dzookeeper.sasl.client=false")
        // Old brokers ask a class of the JDK's own for the default realm.
        .jvm_flag("--add-exports=java.security.jgss/sun.security.krb5=ALL-UNNAMED")
    }

    async fn start() -> Self {
        let mut ports = Ports::reserve();
        let port = ports.take();
        let mut kdc = Self {
            server: None,
            admin: Mutex::default(),
            dir: Scratch::new(),
            _ports: ports,
        };
        let dir = kdc.dir.path().display();
        kdc.write("krb5.conf", client_config(port));
        let config = format!(
            "[kdcdefaults]
                kdc_listen = 127.0.0.1:{port}
                kdc_tcp_listen = 127.0.0.1:{port}
            [realms]
                STEADY.TEST = {{
                    database_name = {dir}/principals
                    key_stash_file = {dir}/stash
                    max_renewable_life = 1h
                    supported_enctypes = aes256-sha1 aes128-sha1 aes256-sha2 aes128-sha2
                }}
            [logging]
                kdc = FILE:{dir}/kdc.log\n"
        );
        kdc.write("kdc.conf", config);
        kdc.run("kdb5_util create -s -P made-up").await;
        let keytab = kdc.add("kafka/localhost", "").await;
        fs::rename(keytab, kdc.path("kafka.keytab")).unwrap();
        kdc.server = Some(Server::spawn(&kdc.line("krb5kdc -n"), &kdc.path("kdc.out")));
        let listens = async || {
            TcpStream::connect((Ipv4Addr::LOCALHOST, port))
                .await
                .is_ok()
        };
        soon("the KDC to start", listens).await;
        kdc
    }

    fn write(&self, name: &str, text: String) -> PathBuf {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    fn line(&self, command: &str) -> Vec<OsString> {
        let files = [
            ("KRB5_CONFIG", "krb5.conf"),
            ("KRB5_KDC_PROFILE", "kdc.conf"),
            ("KRB5CCNAME", "default-cache"),
        ];
        let variables = files.map(|(name, file)| format!("{name}={}", self.path(file).display()));
        let words = variables.iter().map(String::as_str);
        let words = words.chain(command.split_whitespace());
        ["env"].into_iter().chain(words).map(Into::into).collect()
    }
}

/// It looks nothing up in DNS.
fn client_config(port: u16) -> String {
    format!(
        "[libdefaults]
            default_realm = STEADY.TEST
            dns_lookup_kdc = false
            dns_lookup_realm = false
            dns_canonicalize_hostname = false
            qualify_shortname = \"\"
            rdns = false
            udp_preference_limit = 1
        [realms]
            STEADY.TEST = {{
                kdc = 127.0.0.1:{port}
            }}\n"
    )
    .lines()
    .map(|line| format!("{}\n", line.trim()))
    .collect()
}
