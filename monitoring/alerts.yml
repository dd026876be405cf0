# Alert rules for services that use steady-kafka's `metrics` feature. docs/operating.md explains them.
# After a change, run: promtool test rules monitoring/alerts.test.yml
groups:
  - name: steady-kafka
    rules:
      - alert: SteadyKafkaProblem
        expr: steady_kafka_problems{kind!="throttled"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.owner }} on {{ $labels.instance }} has the problem {{ $labels.kind }}. Its log says where."

      - alert: SteadyKafkaSendsFailing
        expr: |
          increase(steady_kafka_producer_records_not_stored_total[5m])
            + increase(steady_kafka_producer_records_unknown_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Records of {{ $labels.client_id }} on {{ $labels.instance }} have failed for good."

      # The second part is for those of a new process, which `increase` misses if they precede its first scrape.
      - alert: SteadyKafkaDeadLetters
        expr: |
          sum by (job, group) (
            increase(steady_kafka_consumer_dead_letters_total[15m]) > 0
              or (steady_kafka_consumer_dead_letters_total > 0
                unless last_over_time(steady_kafka_consumer_dead_letters_total[1d] offset 15m))
          )
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} has new dead letters."

      # Summed over the members, so that a partition which moves is no growth.
      - alert: SteadyKafkaLagGrowing
        expr: |
          sum by (job, group, topic) (steady_kafka_consumer_lag) > 1000
            and sum by (job, group, topic) (steady_kafka_consumer_lag)
              > sum by (job, group, topic) (steady_kafka_consumer_lag offset 10m)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} keeps falling behind in {{ $labels.topic }}."

      - alert: SteadyKafkaSlowHandler
        expr: |
          histogram_quantile(0.99, sum by (job, group, le) (rate(steady_kafka_consumer_handler_seconds_bucket[5m]))) > 30
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "In group {{ $labels.group }}, one handler call in a hundred takes over 30 s."

      # Only how long it lasts tells them apart: a deployment rebalances more often than a member that keeps crashing.
      - alert: SteadyKafkaRebalancing
        expr: max by (job, group) (increase(steady_kafka_consumer_assignments_total{group!=""}[10m])) > 0
        for: 45m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} keeps rebalancing. Look for members that come and go."

      - alert: SteadyKafkaThrottled
        expr: |
          rate(steady_kafka_producer_throttle_milliseconds_total[5m]) > 100
            or rate(steady_kafka_consumer_throttle_milliseconds_total[5m]) > 100
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Brokers throttle {{ $labels.client_id }} on {{ $labels.instance }} for exceeding a quota."

      - alert: SteadyKafkaSlowProduce
        expr: |
          histogram_quantile(0.99, sum by (job, client_id, le) (rate(steady_kafka_producer_request_latency_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One Produce request of {{ $labels.client_id }} in a hundred takes over 2.5 s."

      - alert: SteadyKafkaProducerMemoryFull
        expr: steady_kafka_producer_memory_full > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A producer of {{ $labels.client_id }} on {{ $labels.instance }} has almost used up its memory."
