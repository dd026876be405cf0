//! A key and its certificate, made for the occasion, in each format that the client reads.

use std::process::Command;

use steady_kafka_fuzz::logins::{self, PASSWORD};

/// One round of key derivation keeps the fuzzer quick.
const SCRIPT: &str = "
openssl ecparam -genkey -noout -name prime256v1 -out sec1.pem
openssl req -x509 -key sec1.pem -subj /CN=fuzz -out cert.pem
openssl x509 -in cert.pem -outform der -out cert.der
openssl ec -in sec1.pem -no_public | openssl pkcs8 -topk8 -nocrypt | cat cert.pem - > both.pem
openssl pkcs8 -topk8 -in sec1.pem -nocrypt -outform der -out key.der
openssl pkcs8 -topk8 -in sec1.pem -iter 1 -passout env:PASSWORD -out locked.pem
openssl pkcs8 -topk8 -in sec1.pem -iter 1 -passout env:PASSWORD -outform der -out locked.der
openssl pkcs8 -topk8 -in sec1.pem -iter 1 -v1 PBE-SHA1-3DES -passout env:PASSWORD -out pbes1.pem
openssl ec -in sec1.pem -aes128 -passout env:PASSWORD -out traditional.pem
openssl pkcs12 -export -in cert.pem -inkey sec1.pem -iter 1 -passout env:PASSWORD -out locked.p12
openssl pkcs12 -export -in cert.pem -inkey sec1.pem -iter 1 -passout env:PASSWORD -nomac -certpbe NONE -out open.p12
";

pub fn seeds() -> Vec<Vec<u8>> {
    let directory = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-ec", SCRIPT]).env("PASSWORD", PASSWORD);
    let output = shell.current_dir(&directory).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let files = std::fs::read_dir(&directory).unwrap();
    files
        .flat_map(|file| logins::file(&std::fs::read(file.unwrap().path()).unwrap()))
        .collect()
}
