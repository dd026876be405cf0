//! A key and its certificate, made for the occasion, in each format that the client reads, and
//! the kinds of certificate that a broker may send.

use std::fs;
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
for type in JKS JCEKS; do
    keytool -J-Djdk.jceks.iterationCount=10000 -importkeystore -srckeystore locked.p12 \
        -srcstorepass:env PASSWORD -destkeystore store.$type -deststoretype $type -deststorepass:env PASSWORD
done

mkdir chains && cd chains
openssl req -x509 -key ../sec1.pem -subj /CN=root -days 36500 -outform der -out root
issue() {
    printf '%s\n' $4 > extensions
    openssl req -new -key ../sec1.pem -subj /CN=$3 | openssl x509 -req -CA $2 -CAform der \
        -CAkey ../sec1.pem -days 36500 ${4:+-extfile extensions} -outform der -out $1
}
issue middle root middle 'basicConstraints=CA:TRUE keyUsage=keyCertSign'
issue named middle broker 'subjectAltName=DNS:localhost extendedKeyUsage=serverAuth'
issue marked root localhost basicConstraints=CA:TRUE
issue bare root localhost ''
";

/// The trusted certificate, the broker's own, and the intermediates.
const CHAINS: [&[&str]; 5] = [
    &["root", "named", "middle"],
    &["root", "named"],
    &["root", "marked"],
    &["root", "bare"],
    &["marked", "marked"],
];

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
    let paths = fs::read_dir(&directory)
        .unwrap()
        .map(|it| it.unwrap().path());
    let files = paths.filter(|path| path.is_file());
    let stores = files.flat_map(|path| logins::file(&fs::read(path).unwrap()));
    let certificate = |name| fs::read(directory.path().join("chains").join(name)).unwrap();
    let chains = CHAINS.map(|names| logins::chain(&Vec::from_iter(names.iter().map(certificate))));
    stores.chain(chains.into_iter().flatten()).collect()
}
