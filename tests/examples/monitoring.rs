//! The alert rules and the dashboard in `monitoring/`, on a real Prometheus that scrapes the example.

use std::time::Duration;

use serde_json::Value as Json;
use steady_kafka_integration_tests::{Prometheus, promtool};
use steady_kafka_testkit::TestRecord;

use super::*;

const RULES: &str = include_str!("../../monitoring/alerts.yml");
const RULE_TESTS: &str = include_str!("../../monitoring/alerts.test.yml");
const DASHBOARD: &str = include_str!("../../monitoring/dashboard.json");
const MANUAL: &str = include_str!("../../docs/operating.md");

/// The rest of each line that begins with `start`.
fn after<'a>(start: &str, text: &'a str) -> Vec<&'a str> {
    let found = Vec::from_iter(text.lines().filter_map(|it| it.trim().strip_prefix(start)));
    assert!(!found.is_empty(), "no line begins with {start:?}");
    found
}

#[tokio::test]
async fn each_alert_fires_and_stays_quiet_as_it_should() {
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring/alerts.test.yml");
    promtool(&["test", "rules", tests]).await.unwrap();
    let words = Vec::from_iter(RULE_TESTS.split_whitespace()).join(" ");
    for alert in after("- alert: SteadyKafka", RULES) {
        for expected in ["[]", "- exp_labels"] {
            let case = format!("alertname: SteadyKafka{alert} exp_alerts: {expected}");
            assert!(words.contains(&case), "no test has {case:?}");
        }
        assert!(
            MANUAL.contains(&format!("| `{alert}` |")),
            "{alert} is not in the manual"
        );
    }
}

/// Each query of the dashboard as Grafana would send it, with the labels that it must give.
fn dashboard_queries() -> Vec<(String, Vec<String>)> {
    let dashboard: Json = serde_json::from_str(DASHBOARD).unwrap();
    let list = |json: &Json| json.as_array().cloned().unwrap_or_default();
    let text = |json: &Json| json.as_str().unwrap().to_owned();
    let mut variables = list(&dashboard["templating"]["list"]);
    variables.retain(|it| it["type"] == "query");
    let fill = |query: &str| {
        (variables.iter()).fold(query.replace("$__rate_interval", "1m"), |query, it| {
            query.replace(&format!("${}", text(&it["name"])), &text(&it["allValue"]))
        })
    };
    let mut queries = Vec::new();
    for query in variables.iter().map(|it| text(&it["query"])) {
        let arguments = query
            .strip_prefix("label_values(")
            .unwrap()
            .trim_end_matches(')');
        let (series, label) = arguments.rsplit_once(", ").unwrap();
        queries.push((fill(series), vec![label.to_owned()]));
    }
    for panel in list(&dashboard["panels"]) {
        let targets = list(&panel["targets"]);
        assert_eq!(targets.is_empty(), panel["type"] == "row", "{panel}");
        for target in targets {
            let legend = text(&target["legendFormat"]);
            let labels = legend
                .split("{{")
                .filter_map(|it| Some(it.split_once("}}")?.0.to_owned()));
            queries.push((fill(&text(&target["expr"])), labels.collect()));
        }
    }
    queries
}

/// A query for each metric that a rule names, and for each series that the rules' tests make up.
fn rule_queries() -> Vec<(String, Vec<String>)> {
    let words = RULES.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let names = words.filter(|it| it.starts_with("steady_kafka_"));
    let made_up = after("- series: '", RULE_TESTS).into_iter().map(|series| {
        let (name, labels) = series.trim_end_matches("}'").split_once('{').unwrap();
        let labels = labels
            .split(", ")
            .map(|it| it.split_once('=').unwrap().0.to_owned());
        (name.to_owned(), labels.collect())
    });
    names
        .map(|name| (name.to_owned(), Vec::new()))
        .chain(made_up)
        .collect()
}

#[tokio::test]
async fn every_query_of_the_dashboard_and_every_metric_of_the_rules_has_data() {
    let topics = TestCluster::builder().topic("t", 2).topic("t.dead", 1);
    let cluster = topics.listen(0).build();
    let mut service = Command::new(built("prometheus"))
        .args(["t", "0"])
        .env_clear()
        .env(CLUSTER_VARIABLE, cluster.bootstrap())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(service.stdout.take().unwrap()).lines();
    let url = in_time("a line", lines.next_line()).await.unwrap().unwrap();
    // Dead letters give the producer's metrics, and a partition without a leader gives a problem.
    cluster.partition("t", 1).remove_leader();
    let traffic = async {
        loop {
            let records = [&b"text"[..], b"\xff"].map(TestRecord::new);
            cluster.partition("t", 0).append(records);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let checks = async {
        let prometheus = Prometheus::scraping(url.split('/').nth(2).unwrap()).await;
        let queries = dashboard_queries().into_iter().chain(rule_queries());
        for (query, labels) in std::collections::BTreeSet::from_iter(queries) {
            soon(&format!("data with {labels:?} from {query}"), async || {
                (prometheus.query(&query).await.iter()).any(|(has, value)| {
                    value.is_finite() && labels.iter().all(|label| has[label].is_string())
                })
            })
            .await;
        }
    };
    tokio::select! {
        () = checks => {}
        () = traffic => {}
    }
    stop(&mut service, Signal::INT).await;
}
