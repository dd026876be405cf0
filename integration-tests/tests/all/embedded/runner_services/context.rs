//! What a handler is told, what it can ask for, and the hooks around it.

use super::*;

#[tokio::test(start_paused = true)]
async fn attempts_and_a_requested_delay_outlast_a_pause() {
    let (cluster, done, calls) = (holding(2, 1), Log::new(), Log::new());
    let runner = runner(&cluster).await.retry(Retry::default().attempts(3));
    let (control, noted) = (runner.control(), calls.clone());
    let service = Service::each(
        runner.dead_letter("dead"),
        &done,
        move |message, context| {
            if number(message) == 1 {
                return Ok(());
            }
            noted.push((context.attempt(), Instant::now()));
            control.pause_all();
            Err(HandlerError::retry_after(LONG, "busy"))
        },
    );
    within(HOUR, "the record behind it", async || {
        sleep(SECOND).await;
        service.control.resume_all();
        done.all() == [1]
    })
    .await;
    let [(1, first), (2, second), (3, third)] = calls.all()[..] else {
        panic!("{:?}", calls.all())
    };
    assert!((second - first).min(third - second) >= LONG);
    assert_eq!(cluster.partition("dead", 0).values(), ["0"]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_stops_for_a_revocation_spends_no_attempt() {
    let (cluster, begun) = (holding(2, 2), Log::new());
    let start = async || {
        let runner = runner(&cluster).await.retry(Retry::default().attempts(1));
        let begun = begun.clone();
        Service::start(runner.dead_letter("dead"), |runner| {
            runner.run_with(move |_, context| {
                begun.push(context.attempt());
                async move {
                    context.revoked().await;
                    Err("interrupted".into())
                }
            })
        })
    };
    let first = start().await;
    begun.reaches(2).await;
    let (second, joined) = (start().await, Instant::now());
    begun.reaches(3).await;
    let (first, second) = tokio::join!(first.stop(), second.stop());
    first.and(second).unwrap();
    assert!(joined.elapsed() < 20 * SECOND && begun.all().iter().all(|&attempt| attempt == 1));
    assert_eq!(
        (committed(&cluster), cluster.topic("dead").end_offsets()),
        (0, vec![0])
    );
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_is_kept_and_used_and_is_never_a_problem() {
    for (records, per, count) in [(5000, SECOND, 10_000), (7, SECOND, 50), (1, LONG, 3)] {
        let (cluster, done, times) = (holding(count, 3), Log::new(), Log::new());
        let (runner, noted) = (
            runner(&cluster).await.rate_limit(records, per),
            times.clone(),
        );
        let service = Service::each(runner.order(Order::Key), &done, move |_, _| {
            noted.push(Instant::now());
            Ok(())
        });
        done.reaches(count).await;
        let (times, ideal) = (times.all(), per * (count as u32 - 1) / records);
        let took = times[count - 1] - times[0];
        assert!(
            (ideal.mul_f64(0.998)..ideal.mul_f64(1.02)).contains(&took),
            "{took:?}"
        );
        assert_eq!(service.control.metrics().problems_started(), 0);
    }
}

struct Noting(&'static str, Log<String>);

impl Interceptor for Noting {
    fn on_send(&self, record: &mut OwnedRecord, _: &SendContext<'_>) -> Option<SendState> {
        self.1
            .push(format!("{} sends to {}", self.0, record.topic()));
        None
    }
}

impl HandlerInterceptor for Noting {
    fn around<'a>(
        &'a self,
        call: HandlerCall<'a>,
        handler: BoxFuture<'a, Result<(), HandlerError>>,
    ) -> BoxFuture<'a, Result<(), HandlerError>> {
        Box::pin(async move {
            let (group, topic) = (call.group().unwrap(), call.messages()[0].topic());
            self.1
                .push(format!("{} {group} {topic} {}", self.0, call.attempt()));
            (handler.await).inspect_err(|error| self.1.push(format!("{} sees {error}", self.0)))
        })
    }
}

#[tokio::test(start_paused = true)]
async fn interceptors_nest_and_see_panics_retries_and_dead_letters() {
    let (cluster, log) = (holding(1, 1), Log::new());
    let runner = (runner(&cluster)
        .await
        .order(Order::None)
        .dead_letter("dead"))
    .retry_topics([("soon", SECOND)])
    .intercept(Noting("a", log.clone()))
    .intercept(Noting("b", log.clone()));
    let _service = Service::each(runner, &Log::new(), |_, _| panic!("no"));
    log.reaches(12).await;
    let round = |attempt, topic| {
        let sees = "sees the handler panicked: no";
        format!(
            "a g t {attempt},b g t {attempt},b {sees},a {sees},a sends to {topic},b sends to {topic}"
        )
    };
    assert_eq!(
        log.all().join(","),
        [round(1, "soon"), round(2, "dead")].join(",")
    );
}
