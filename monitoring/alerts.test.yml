# Each alert has series that set it off, and series that come close and must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a problem that lasts, but not a brief one or a quota
    interval: 1m
    input_series:
      - series: 'steady_kafka_problems{instance="a", owner="group g", kind="no_leader"}'
        values: 1x10 0x10
      - series: 'steady_kafka_problems{instance="a", owner="group g", kind="commit_failing"}'
        values: 0x4 1x3 0x10
      - series: 'steady_kafka_problems{instance="a", owner="producer", kind="throttled"}'
        values: 1x20
    alert_rule_test:
      - eval_time: 4m
        alertname: SteadyKafkaProblem
        exp_alerts: []
      - eval_time: 8m
        alertname: SteadyKafkaProblem
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, owner: group g, kind: no_leader }
            exp_annotations:
              summary: "group g on a has the problem no_leader. Its log says where."
      - eval_time: 12m
        alertname: SteadyKafkaProblem
        exp_alerts: []

  - name: either kind of failed send, but not an old one or a restart
    interval: 1m
    input_series:
      - series: 'steady_kafka_producer_records_not_stored_total{instance="a", client_id="c"}'
        values: 0x9 1x20
      - series: 'steady_kafka_producer_records_unknown_total{instance="a", client_id="c"}'
        values: 0x30
      - series: 'steady_kafka_producer_records_not_stored_total{instance="b", client_id="c"}'
        values: 0x30
      - series: 'steady_kafka_producer_records_unknown_total{instance="b", client_id="c"}'
        values: 0x9 1x20
      - series: 'steady_kafka_producer_records_not_stored_total{instance="old", client_id="c"}'
        values: 7x9 0x20
      - series: 'steady_kafka_producer_records_unknown_total{instance="old", client_id="c"}'
        values: 7x9 0x20
    alert_rule_test:
      - eval_time: 9m
        alertname: SteadyKafkaSendsFailing
        exp_alerts: []
      - eval_time: 11m
        alertname: SteadyKafkaSendsFailing
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, client_id: c }
            exp_annotations:
              summary: "Records of c on a have failed for good."
          - exp_labels: { severity: critical, instance: b, client_id: c }
            exp_annotations:
              summary: "Records of c on b have failed for good."
      - eval_time: 20m
        alertname: SteadyKafkaSendsFailing
        exp_alerts: []

  - name: a new dead letter, also before the first scrape, but not an old one after a failed scrape
    interval: 1m
    input_series:
      - series: 'steady_kafka_consumer_dead_letters_total{instance="a", group="g"}'
        values: 3x19 4x30
      - series: 'steady_kafka_consumer_dead_letters_total{instance="a", group="started"}'
        values: _x20 1x30
      - series: 'steady_kafka_consumer_dead_letters_total{instance="a", group="old"}'
        values: 3x5 stale 3x44
    alert_rule_test:
      - eval_time: 19m
        alertname: SteadyKafkaDeadLetters
        exp_alerts: []
      - eval_time: 21m
        alertname: SteadyKafkaDeadLetters
        exp_alerts:
          - exp_labels: { severity: warning, group: g }
            exp_annotations:
              summary: "Group g has new dead letters."
          - exp_labels: { severity: warning, group: started }
            exp_annotations:
              summary: "Group started has new dead letters."
      - eval_time: 40m
        alertname: SteadyKafkaDeadLetters
        exp_alerts: []

  - name: lag that grows, but not lag that is small, shrinks or moves to another member
    interval: 1m
    input_series:
      - series: 'steady_kafka_consumer_lag{instance="a", group="g", topic="growing"}'
        values: 2000+100x40
      - series: 'steady_kafka_consumer_lag{instance="a", group="g", topic="small"}'
        values: 0+10x40
      - series: 'steady_kafka_consumer_lag{instance="a", group="g", topic="shrinking"}'
        values: 90000-100x40
      - series: 'steady_kafka_consumer_lag{instance="a", group="g", topic="moving"}'
        values: 2000+100x40
      - series: 'steady_kafka_consumer_lag{instance="b", group="g", topic="moving"}'
        values: 9000-100x40
    alert_rule_test:
      - eval_time: 20m
        alertname: SteadyKafkaLagGrowing
        exp_alerts: []
      - eval_time: 30m
        alertname: SteadyKafkaLagGrowing
        exp_alerts:
          - exp_labels: { severity: warning, group: g, topic: growing }
            exp_annotations:
              summary: "Group g keeps falling behind in growing."

  - name: five slow calls in a hundred, but not five in a thousand
    interval: 1m
    input_series:
      - series: 'steady_kafka_consumer_handler_seconds_bucket{group="slow", le="30"}'
        values: 0+950x30
      - series: 'steady_kafka_consumer_handler_seconds_bucket{group="slow", le="60"}'
        values: 0+1000x30
      - series: 'steady_kafka_consumer_handler_seconds_bucket{group="slow", le="+Inf"}'
        values: 0+1000x30
      - series: 'steady_kafka_consumer_handler_seconds_bucket{group="quick", le="30"}'
        values: 0+995x30
      - series: 'steady_kafka_consumer_handler_seconds_bucket{group="quick", le="60"}'
        values: 0+1000x30
      - series: 'steady_kafka_consumer_handler_seconds_bucket{group="quick", le="+Inf"}'
        values: 0+1000x30
    alert_rule_test:
      - eval_time: 8m
        alertname: SteadyKafkaSlowHandler
        exp_alerts: []
      - eval_time: 15m
        alertname: SteadyKafkaSlowHandler
        exp_alerts:
          - exp_labels: { severity: warning, group: slow }
            exp_annotations:
              summary: "In group slow, one handler call in a hundred takes over 30 s."

  - name: a member that crashes every five minutes, but not a deployment that takes half an hour
    interval: 1m
    input_series:
      - series: 'steady_kafka_consumer_assignments_total{instance="a", group="unstable"}'
        values: 0x4 1x4 2x4 3x4 4x4 5x4 6x4 7x4 8x4 9x4 10x4 11x4
      - series: 'steady_kafka_consumer_assignments_total{instance="a", group="deployed"}'
        values: 0+2x30 60x29
    alert_rule_test:
      - eval_time: 30m
        alertname: SteadyKafkaRebalancing
        exp_alerts: []
      - eval_time: 55m
        alertname: SteadyKafkaRebalancing
        exp_alerts:
          - exp_labels: { severity: warning, group: unstable }
            exp_annotations:
              summary: "Group unstable keeps rebalancing. Look for members that come and go."

  - name: a throttled producer or consumer, but not one that is hardly throttled
    interval: 1m
    input_series:
      - series: 'steady_kafka_producer_throttle_milliseconds_total{instance="a", client_id="p"}'
        values: 0+30000x30
      - series: 'steady_kafka_consumer_throttle_milliseconds_total{instance="a", client_id="c", group="g"}'
        values: 0+30000x30
      - series: 'steady_kafka_producer_throttle_milliseconds_total{instance="a", client_id="hardly"}'
        values: 0+3000x30
    alert_rule_test:
      - eval_time: 8m
        alertname: SteadyKafkaThrottled
        exp_alerts: []
      - eval_time: 15m
        alertname: SteadyKafkaThrottled
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, client_id: p }
            exp_annotations:
              summary: "Brokers throttle p on a for exceeding a quota."
          - exp_labels: { severity: warning, instance: a, client_id: c, group: g }
            exp_annotations:
              summary: "Brokers throttle c on a for exceeding a quota."

  - name: five slow requests in a hundred, but not five in a thousand
    interval: 1m
    input_series:
      - series: 'steady_kafka_producer_request_latency_seconds_bucket{client_id="slow", le="2.5"}'
        values: 0+950x30
      - series: 'steady_kafka_producer_request_latency_seconds_bucket{client_id="slow", le="5"}'
        values: 0+1000x30
      - series: 'steady_kafka_producer_request_latency_seconds_bucket{client_id="slow", le="+Inf"}'
        values: 0+1000x30
      - series: 'steady_kafka_producer_request_latency_seconds_bucket{client_id="quick", le="2.5"}'
        values: 0+995x30
      - series: 'steady_kafka_producer_request_latency_seconds_bucket{client_id="quick", le="5"}'
        values: 0+1000x30
      - series: 'steady_kafka_producer_request_latency_seconds_bucket{client_id="quick", le="+Inf"}'
        values: 0+1000x30
    alert_rule_test:
      - eval_time: 8m
        alertname: SteadyKafkaSlowProduce
        exp_alerts: []
      - eval_time: 15m
        alertname: SteadyKafkaSlowProduce
        exp_alerts:
          - exp_labels: { severity: warning, client_id: slow }
            exp_annotations:
              summary: "One Produce request of slow in a hundred takes over 2.5 s."

  - name: a budget that stays full, but not one that is full now and then
    interval: 1m
    input_series:
      - series: 'steady_kafka_producer_memory_full{instance="a", client_id="full"}'
        values: 1x10
      - series: 'steady_kafka_producer_memory_full{instance="a", client_id="bursts"}'
        values: 1x2 0 1x3 0x2
    alert_rule_test:
      - eval_time: 4m
        alertname: SteadyKafkaProducerMemoryFull
        exp_alerts: []
      - eval_time: 6m
        alertname: SteadyKafkaProducerMemoryFull
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, client_id: full }
            exp_annotations:
              summary: "A producer of full on a has almost used up its memory."
