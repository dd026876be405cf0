import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.*;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.metrics.*;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.server.telemetry.*;
import org.apache.kafka.shaded.io.opentelemetry.proto.common.v1.KeyValue;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.*;

/** A broker's plug-in that decodes each push with Apache's classes, and logs it as a line of JSON. */
public class MetricsLog implements MetricsReporter, ClientTelemetryExporterProvider {
    private Path log;

    @Override public void configure(Map<String, ?> settings) { log = Path.of(System.getProperty("metrics.log")); }
    @Override public void init(List<KafkaMetric> metrics) {}
    @Override public void metricChange(KafkaMetric metric) {}
    @Override public void metricRemoval(KafkaMetric metric) {}
    @Override public void close() {}
    @Override public ClientTelemetryExporter clientTelemetryExporter() { return this::export; }

    private synchronized void export(ClientTelemetryContext context, ClientTelemetryPayload payload) {
        ObjectNode push = new ObjectMapper().createObjectNode()
            .put("client", context.authorizableRequestContext().clientId())
            .put("instance", payload.clientInstanceId().toString())
            .put("terminating", payload.isTerminating());
        ObjectNode labels = push.putObject("labels"), metrics = push.putObject("metrics");
        try {
            for (ResourceMetrics resource : MetricsData.parseFrom(payload.data()).getResourceMetricsList()) {
                copy(resource.getResource().getAttributesList(), labels);
                for (ScopeMetrics scope : resource.getScopeMetricsList()) {
                    for (Metric metric : scope.getMetricsList()) copy(metric, metrics);
                }
            }
            Files.writeString(log, push + "\n", StandardOpenOption.APPEND);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static void copy(Metric metric, ObjectNode metrics) {
        Sum sum = metric.getSum();
        NumberDataPoint point = metric.hasSum() ? sum.getDataPoints(0) : metric.getGauge().getDataPoints(0);
        // Java counts its connections to a bootstrap address and to a coordinator as nodes too.
        if (point.getAttributesList().stream().anyMatch(it -> it.getValue().getStringValue().matches("node-[-+].*"))) return;
        ObjectNode to = metrics.putObject(metric.getName());
        to.put("kind", metric.hasSum() ? sum.getAggregationTemporality() + " " + sum.getIsMonotonic() : "gauge")
            .put("value", point.getAsDouble())
            .put("start", point.getStartTimeUnixNano())
            .put("time", point.getTimeUnixNano());
        copy(point.getAttributesList(), to.putObject("labels"));
    }

    private static void copy(List<KeyValue> labels, ObjectNode to) {
        labels.forEach(label -> to.put(label.getKey(), label.getValue().getStringValue()));
    }

    /** Runs Apache's own producer and consumer until both have pushed. The arguments are a broker, a topic and the log. */
    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", args[0], "client.id", "java", "group.id", "java", "auto.offset.reset", "earliest");
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
             var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[1]));
            for (String role : List.of("producer", "consumer")) {
                String name = role + ".node.request.latency.max";
                do {
                    producer.send(new ProducerRecord<>(args[1], "from Java")).get();
                    consumer.poll(Duration.ofMillis(100));
                    consumer.commitSync();
                } while (Files.readAllLines(Path.of(args[2])).stream()
                    .noneMatch(line -> line.startsWith("{\"client\":\"java\"") && line.contains(name)));
            }
        }
    }
}
