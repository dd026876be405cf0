//! Gets tickets by running MIT's `kinit` and `kvno`.
//!
//! So everything in `krb5.conf` means what it does to the rest of the machine, such as finding the
//! KDC, trust between realms and the kind of cache. A child process has an environment of its own
//! and can be ended when a KDC is silent. A GSSAPI library would offer neither: its Rust bindings
//! take a keytab only from the environment of the whole process.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::process::Command;

use super::ticket::Ticket;
use crate::error::{Annotate, Error, ErrorKind, Result, printable};
use crate::file;
use crate::pause::Stopwatch;
use crate::sasl::failure;
use crate::sasl::kerberos::{Kerberos, TicketSource};

/// Less than a provider's deadline, so that the error can name the KDC.
const DEADLINE: Duration = Duration::from_secs(9);
/// Active Directory's tickets are the largest, and stay under 64 KiB.
const MAX_CACHE_BYTES: usize = 1 << 20;

const INSTALL: &str = "Install MIT Kerberos 1.19 or later (krb5-user, or krb5-workstation)";
const KINIT: &str = "Run kinit, or give a keytab";
const CHECK_KDC: &str = "Check that the KDC in krb5.conf is up and can be reached";
const CHECK_REALM: &str = "Check the realm in the principal and in krb5.conf";
const CHECK_PRINCIPAL: &str = "Check the principal. `klist -k KEYTAB` lists those of a keytab";
const CHECK_SERVICE: &str = "Check sasl.kerberos.service.name, and that the broker is addressed \
                             by the host name in its principal";

/// Words in the tools' messages that show that the KDC was not reached, or could not work.
const TRANSIENT: &[&str] = &[
    "Cannot contact any KDC",
    "Cannot resolve network address",
    "Resource temporarily unavailable",
    "A service is not available",
];
/// Words in their other messages, and what to do about each. The first that is found counts.
const ADVICE: &[(&str, &str)] = &[
    ("No credentials cache", KINIT),
    ("Credentials cache keyring", KINIT),
    ("Matching credential not found", KINIT),
    ("Ticket expired", KINIT),
    ("Cannot find KDC", CHECK_REALM),
    ("default realm", CHECK_REALM),
    ("no suitable keys", CHECK_PRINCIPAL),
    ("Client '", CHECK_PRINCIPAL),
    ("not found in Kerberos database", CHECK_SERVICE),
    ("key table format", "Check that the file is a keytab"),
    (
        "Is a directory",
        "Give the path of a file as the keytab or the ticket cache",
    ),
    (
        "Preauthentication failed",
        "Check that the keytab has the principal's current key",
    ),
    (
        "Password incorrect",
        "Check that the keytab has the principal's current key",
    ),
    ("Clock skew", "Set this machine's clock"),
    ("usage:", INSTALL),
];

/// A ticket for the broker at `host`.
pub(super) async fn service_ticket(settings: &Kerberos, host: &str) -> Result<Ticket> {
    let ticket = in_time(async {
        if let Some(path) = &settings.config_file {
            check_readable("Kerberos configuration", path).await?;
        }
        let directory = private_directory().await?;
        let mut kvno = tool("kvno", settings);
        if let TicketSource::Keytab(path) = &settings.source {
            let cache = as_name(&directory.path().join("granting"));
            log_in(settings, path, &cache).await?;
            kvno.env("KRB5CCNAME", cache);
        }
        fetch(kvno, &["-S", &settings.service_name, "--", host], directory).await
    });
    let ticket = ticket.await?;
    if let (TicketSource::Cache(_), Some(wanted)) = (&settings.source, &settings.principal)
        && !ticket.client.is_called(wanted)
    {
        let found = printable(&ticket.client.to_string());
        let message = format!("the ticket cache belongs to {found:?}, and not to {wanted:?}");
        return Err(failure(message).advice(KINIT));
    }
    Ok(ticket)
}

/// The cache's ticket-granting ticket for `realm`. The KDC is not asked.
pub(super) async fn granting_ticket(settings: &Kerberos, realm: &str) -> Result<Ticket> {
    let arguments = ["--cached-only", "--", &format!("krbtgt/{realm}@{realm}")];
    let kvno = tool("kvno", settings);
    in_time(async { fetch(kvno, &arguments, private_directory().await?).await }).await
}

/// Renews the cache's ticket-granting ticket.
pub(super) async fn renew(settings: &Kerberos) -> Result<()> {
    in_time(run(tool("kinit", settings).arg("-R"))).await
}

async fn log_in(settings: &Kerberos, keytab: &Path, cache: &OsString) -> Result<()> {
    check_readable("keytab", keytab).await?;
    let mut kinit = tool("kinit", settings);
    kinit.env("KRB5CCNAME", cache);
    kinit.args(["-k", "-t"]).arg(as_name(keytab));
    run(kinit.arg("--").args(&settings.principal)).await
}

/// The tools pass over a missing `krb5.conf`, and call a missing keytab a failed pre-authentication.
async fn check_readable(what: &str, path: &Path) -> Result<()> {
    let owned = path.to_owned();
    let opened = blocking(move || File::open(owned).map(drop)).await;
    opened
        .map_err(|why| failure(format!("cannot read the {what} {path:?}: {why}")).with_source(why))
}

/// Has `kvno` write one ticket into `directory`, reads it, and removes the directory.
async fn fetch(mut kvno: Command, arguments: &[&str], directory: TempDir) -> Result<Ticket> {
    let path = directory.path().join("ticket");
    run(kvno.arg("--out-cache").arg(as_name(&path)).args(arguments)).await?;
    let reading = blocking(move || {
        let _removed_here = directory;
        file::read(&path, MAX_CACHE_BYTES)
    });
    let bytes = (reading.await).map_err(|why| transient("cannot read what kvno wrote", why))?;
    Ticket::parse(&bytes)
}

/// A temporary directory that only this user can enter.
async fn private_directory() -> Result<TempDir> {
    let creating = blocking(|| {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        builder.prefix("steady-kafka-").tempdir()
    });
    creating.await.map_err(|why| {
        transient("cannot make a temporary directory", why).advice("Set TMPDIR to a writable one")
    })
}

fn tool(program: &str, settings: &Kerberos) -> Command {
    let mut command = Command::new(program);
    // The messages are matched in English, and a trace may go to stderr.
    command.env("LC_ALL", "C").env_remove("KRB5_TRACE");
    if let Some(path) = &settings.config_file {
        command.env("KRB5_CONFIG", path);
    }
    if let TicketSource::Cache(Some(name)) = &settings.source {
        command.env("KRB5CCNAME", name);
    }
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

async fn run(command: &mut Command) -> Result<()> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.output().await.map_err(|why| match why.kind() {
        io::ErrorKind::NotFound => failure(format!("{program} is not on the PATH")).advice(INSTALL),
        io::ErrorKind::InvalidInput => failure("a Kerberos name holds a NUL character"),
        _ => transient(&format!("cannot run {program}"), why),
    })?;
    match output.status.code() {
        Some(0) => Ok(()),
        Some(_) if !output.stderr.is_empty() => {
            Err(explain(&String::from_utf8_lossy(&output.stderr)))
        }
        _ => {
            let message = format!("{program} ended with {}", output.status);
            Err(Error::new(ErrorKind::Credentials, message))
        }
    }
}

/// The error for what a tool has printed, which holds names and no keys.
fn explain(said: &str) -> Error {
    let message = printable(said);
    if TRANSIENT.iter().any(|words| said.contains(words)) {
        return Error::new(ErrorKind::Credentials, message).advice(CHECK_KDC);
    }
    match ADVICE.iter().find(|(words, _)| said.contains(words)) {
        Some((_, advice)) => failure(message).advice(advice),
        None => failure(message),
    }
}

/// A path as the name of a keytab or a cache, whatever colons it has.
fn as_name(path: &Path) -> OsString {
    let mut name = OsString::from("FILE:");
    name.push(path);
    name
}

fn transient(what: &str, why: io::Error) -> Error {
    Error::new(ErrorKind::Credentials, format!("{what}: {why}")).with_source(why)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let result = Stopwatch::start().timeout(DEADLINE, work).await;
    result.unwrap_or_else(|| {
        let message = format!("no ticket came from the KDC in {} s", DEADLINE.as_secs());
        Err(Error::new(ErrorKind::Credentials, message).advice(CHECK_KDC))
    })
}
