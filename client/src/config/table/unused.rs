//! Keys of other clients that set nothing here: a reason, then the keys that it covers.

/// Keys that are safe to leave without effect. Each gets a warning.
pub(in crate::config) const NO_EFFECT: &[(&str, &str)] = &[
    (
        "the group is named with -G, or in a program where the consumer is built",
        "group.id",
    ),
    (
        "the start is chosen with -o, and the handling of a gap with --on-gap. A program chooses \
         both where it builds the consumer",
        "auto.offset.reset",
    ),
    (
        "acknowledged records are committed, and no others",
        "enable.auto.commit auto.commit.enable enable.auto.offset.store offset.store.method \
         offset.store.path offset.store.sync.interval.ms",
    ),
    (
        "a send is retried, in order, until delivery.timeout.ms",
        "retries message.send.max.retries max.in.flight.requests.per.connection max.in.flight \
         max.block.ms queuing.strategy",
    ),
    (
        "the client chooses its own pauses between attempts",
        "retry.backoff.ms retry.backoff.max.ms reconnect.backoff.ms reconnect.backoff.max.ms \
         reconnect.backoff.jitter.ms fetch.error.backoff.ms fetch.queue.backoff.ms \
         coordinator.query.interval.ms topic.metadata.refresh.fast.interval.ms \
         topic.metadata.refresh.fast.cnt",
    ),
    (
        "waits are bounded by request.timeout.ms and connect.timeout.ms",
        "default.api.timeout.ms socket.connection.setup.timeout.ms \
         socket.connection.setup.timeout.max.ms",
    ),
    (
        "buffers are bounded in bytes, by memory.max.bytes and batch.size",
        "queue.buffering.max.messages queue.buffering.backpressure.threshold batch.num.messages \
         queued.min.messages receive.message.max.bytes message.copy.max.bytes",
    ),
    (
        "versions are negotiated with each broker",
        "api.version.request api.version.request.timeout.ms api.version.fallback.ms \
         broker.version.fallback",
    ),
    (
        "every address of a name is tried, and the client manages its sockets and metadata",
        "client.dns.lookup broker.address.ttl broker.address.family connections.max.idle.ms \
         send.buffer.bytes receive.buffer.bytes socket.send.buffer.bytes \
         socket.receive.buffer.bytes socket.keepalive.enable socket.nagle.disable \
         socket.max.fails metadata.max.idle.ms metadata.recovery.strategy \
         topic.metadata.refresh.sparse metadata.recovery.rebootstrap.trigger.ms \
         socket.blocking.max.ms",
    ),
    (
        "records without a key fill one batch at a time",
        "sticky.partitioning.linger.ms partitioner.adaptive.partitioning.enable \
         partitioner.availability.timeout.ms",
    ),
    (
        "keys and values are bytes, and no plug-ins are loaded",
        "key.serializer value.serializer key.deserializer value.deserializer interceptor.classes \
         plugin.library.paths",
    ),
    (
        "a registry's codec is told its schema, subject and framing in code, or by flags",
        "auto.register.schemas use.latest.version use.schema.id normalize.schemas \
         latest.compatibility.strict key.subject.name.strategy value.subject.name.strategy \
         key.schema.id.serializer value.schema.id.serializer specific.avro.reader",
    ),
    (
        "logs go through tracing, or -v, and a program reads metrics with metrics()",
        "debug log.level log.connection.close statistics.interval.ms metric.reporters \
         metrics.num.samples metrics.recording.level metrics.sample.window.ms \
         log.queue log.thread.name auto.include.jmx.reporter",
    ),
    (
        "stopping at the end is chosen with -e, or in a program where the consumer is built",
        "enable.partition.eof",
    ),
    (
        "only a broker reads it",
        "ssl.client.auth ssl.principal.mapping.rules ssl.allow.dn.changes ssl.allow.san.changes \
         security.inter.broker.protocol sasl.enabled.mechanisms \
         sasl.mechanism.inter.broker.protocol sasl.mechanism.controller.protocol \
         sasl.server.callback.handler.class sasl.server.max.receive.size \
         sasl.kerberos.principal.to.local.rules sasl.oauthbearer.expected.audience \
         sasl.oauthbearer.expected.issuer sasl.oauthbearer.clock.skew.seconds \
         sasl.oauthbearer.jwks.endpoint.url sasl.oauthbearer.jwks.endpoint.refresh.ms \
         sasl.oauthbearer.jwks.endpoint.retry.backoff.ms \
         sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms",
    ),
    (
        "TLS is rustls, with TLS 1.2 and 1.3 and only forward-secret AEAD ciphers",
        "ssl.protocol ssl.cipher.suites ssl.curves.list ssl.sigalgs.list ssl.provider \
         ssl.providers ssl.keymanager.algorithm ssl.trustmanager.algorithm \
         ssl.secure.random.implementation ssl.engine.id security.providers",
    ),
    (
        "without a trust store, the system's CAs are trusted",
        "ssl.ca.certificate.stores",
    ),
    (
        "it is about librdkafka's own interface",
        "builtin.features enabled.events enable.random.seed internal.termination.signal \
         delivery.report.only.error produce.offset.report consume.callback.max.messages",
    ),
    (
        "the client chooses when to renew a token, and how long to wait for one",
        "sasl.login.refresh.window.factor sasl.login.refresh.window.jitter \
         sasl.login.refresh.min.period.seconds sasl.login.refresh.buffer.seconds \
         sasl.login.connect.timeout.ms sasl.login.read.timeout.ms sasl.login.retry.backoff.ms \
         sasl.login.retry.backoff.max.ms",
    ),
    (
        "a token is passed to the broker unread",
        "sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name \
         sasl.oauthbearer.jwt.validator.class",
    ),
    (
        "the client chooses when to renew a Kerberos ticket",
        "sasl.kerberos.min.time.before.relogin sasl.kerberos.ticket.renew.jitter \
         sasl.kerberos.ticket.renew.window.factor",
    ),
];

/// Keys that promise something which leaving them without effect would break.
pub(in crate::config) const REFUSED: &[(&str, &str)] = &[
    (
        "revocation lists are not read. A program can give its own rustls configuration",
        "ssl.crl.location",
    ),
    (
        "no plug-ins are loaded. A program can give its own rustls configuration",
        "ssl.engine.location ssl.engine.factory.class",
    ),
];
