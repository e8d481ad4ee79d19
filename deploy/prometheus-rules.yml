# Alerts on tracejudge's own health, for a scrape job called `tracejudge`. It alerts on quality by itself.
# Every process reports the whole deployment, so each rule takes the `max` over instances, never the `sum`.
groups:
  - name: tracejudge
    rules:
      - alert: TracejudgeDown
        expr: absent(up{job="tracejudge"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No tracejudge console answers, or its database is away. Run `tracejudge doctor`.

      - alert: TracejudgeNoWorkers
        expr: max by (job) (tracejudge_workers) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Nothing is being judged. Start `tracejudge serve --role worker`.

      - alert: TracejudgeQueueBehind
        # The batch that is being tried is not due, so a short queue's age drops to zero now and then.
        expr: max by (job, queue) (max_over_time(tracejudge_queue_age_seconds{queue!="judging_batch"}[3m])) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.queue }} queue is over 15 minutes behind. `tracejudge status` says why.

      - alert: TracejudgeBatchesBehind
        expr: max by (job) (tracejudge_queue_age_seconds{queue="judging_batch"}) > 26 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Batch judging has taken longer than the providers' 24 hours. `tracejudge status` says why.

      - alert: TracejudgeSinkTakesNothing
        expr: |
          max by (job, queue) (increase(tracejudge_sink_failures_total[15m])) > 2
          and max by (job, queue) (increase(tracejudge_sink_delivered_total[15m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} is down or refuses everything. Its items are kept. Run `tracejudge doctor`."

      - alert: TracejudgeSinkDropsItems
        expr: max by (job, queue) (increase(tracejudge_sink_failures_total{kind="dropped"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} rejected items for good. tracejudge's log has its reasons."

      - alert: TracejudgeManyUnscored
        expr: |
          max by (job, rubric) (increase(tracejudge_verdicts_total{result="unscored"}[1h])) > 10
          and max by (job, rubric) (
            increase(tracejudge_verdicts_total{result="unscored"}[1h])
            / ignoring (result) sum without (result) (increase(tracejudge_verdicts_total[1h]))
          ) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of {{ $labels.rubric }} verdicts have no score. tracejudge_unscored_total has the causes.

      - alert: TracejudgeBufferFilling
        expr: max by (job) (tracejudge_buffer_bytes / tracejudge_buffer_limit_bytes) > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Spans will soon be refused. Add a sampler, or raise `listen.max_buffer_mb`.

      - alert: TracejudgeJobsSetAside
        expr: max by (job) (tracejudge_jobs_set_aside) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some traces kept failing while others were judged. `tracejudge retry --list` shows them.
