//! What the properties of MSK IAM mean. No test here uses the default credentials.

use super::security::resolved;

const IAM: &str = "security.protocol=SASL_SSL|sasl.mechanism=AWS_MSK_IAM";
const KEY: &str = "sasl.aws.access.key.id=MADEUP|sasl.aws.secret.access.key=hunter2";

fn jaas(options: &str) -> String {
    format!(
        "{IAM}|sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required {options};"
    )
}

fn refusal(lines: &str) -> String {
    let mechanism = resolved(lines).and_then(|settings| settings.sasl.unwrap().mechanism());
    let error = mechanism.err().expect(lines).to_string();
    assert!(!error.contains("hunter2"), "{error}");
    error
}

#[cfg(feature = "aws-msk-iam")]
#[test]
fn each_spelling_chooses_its_mechanism() {
    let files = [
        (IAM.into(), "AWS_MSK_IAM"),
        (
            jaas("awsDebugCreds=true awsMaxRetries=\"7\" awsStsRegion=\"us-west-2\"")
                + "|sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler",
            "AWS_MSK_IAM",
        ),
        (
            jaas("").replace("sasl.mechanism=AWS_MSK_IAM", ""),
            "AWS_MSK_IAM",
        ),
        (
            "security.protocol=SASL_SSL|sasl.mechanisms=OAUTHBEARER|sasl.oauthbearer.method=aws_msk_iam".into(),
            "OAUTHBEARER",
        ),
    ];
    for (lines, name) in files {
        let sasl = resolved(&lines).unwrap().sasl.unwrap();
        assert_eq!(sasl.mechanism().unwrap().name(), name);
    }
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused() {
    let other = |lines| format!("security.protocol=SASL_SSL|{lines}|sasl.aws.profile=build");
    let mistakes = [
        (jaas("awsProfilename=hunter2"), "only the options"),
        (jaas("awsRoleArn=\"\""), "awsRoleArn is empty"),
        (jaas("awsProfileName=a awsRoleArn=b"), "not with the role"),
        (jaas("awsRoleSessionName=a"), "sasl.aws.role.arn"),
        (jaas("awsRoleExternalId=hunter2"), "sasl.aws.role.arn"),
        (
            jaas("awsRoleAccessKeyId=a awsRoleSecretAccessKey=hunter2"),
            "awsRoleArn",
        ),
        (jaas("awsAddDefaultProviders=false"), "no others are named"),
        (jaas("awsMskRegionProvider=a.Class"), "sasl.aws.region"),
        (format!("{IAM}|{KEY}|sasl.aws.profile=a"), "one of the two"),
        (
            format!("{IAM}|sasl.aws.secret.access.key=hunter2"),
            "sasl.aws.access.key.id",
        ),
        (format!("{IAM}|sasl.password=hunter2"), "does not use it"),
        (other("sasl.mechanism=SCRAM-SHA-512"), "AWS_MSK_IAM"),
        (other("sasl.mechanism=OAUTHBEARER"), "aws_msk_iam"),
        (format!("security.protocol=SSL|{KEY}"), "SASL_SSL"),
    ];
    for (lines, named) in mistakes {
        let error = refusal(&lines);
        assert!(error.contains(named), "{lines}: {error}");
    }
}

#[cfg(all(feature = "aws-msk-iam", not(feature = "aws-config")))]
#[test]
fn a_profile_or_a_role_names_the_feature_that_it_needs() {
    for lines in [
        jaas("awsProfileName=build"),
        jaas("awsRoleArn=\"arn:aws:iam::1:role/a\""),
        format!("{IAM}|{KEY}|sasl.aws.role.arn=arn:aws:iam::1:role/a"),
    ] {
        assert!(refusal(&lines).contains("\"aws-config\" feature"));
    }
}
