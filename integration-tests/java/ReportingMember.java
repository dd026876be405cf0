import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.EOFException;
import java.io.IOException;
import java.net.InetAddress;
import java.net.Socket;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Apache's consumer as a member that reports each record to a test, as src/peer/reporting.rs
 * describes. SIGTERM makes it leave its group, and any error ends it.
 */
public class ReportingMember {
    private static volatile boolean leaving;

    /** Takes the test's port, the brokers, the group, the topics, the client id and the group protocol. */
    public static void main(String[] args) throws IOException {
        var closed = new CountDownLatch(1);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> leave(closed)));
        var text = new StringDeserializer();
        try (var test = new Socket(InetAddress.getLoopbackAddress(), Integer.parseInt(args[0]));
                var consumer = new KafkaConsumer<>(settings(args), text, text)) {
            test.setTcpNoDelay(true);
            consumer.subscribe(List.of(args[3].split(",")));
            while (!leaving) {
                var records = consumer.poll(Duration.ofMillis(200));
                for (var record : records) {
                    report(test, record);
                }
                if (!records.isEmpty()) {
                    // A commit that fails only repeats records.
                    consumer.commitAsync(records.nextOffsets(), (offsets, error) -> {});
                }
            }
        } finally {
            closed.countDown();
        }
    }

    private static Properties settings(String[] args) {
        var settings = new Properties();
        settings.put("bootstrap.servers", args[1]);
        settings.put("group.id", args[2]);
        settings.put("client.id", args[4]);
        settings.put("group.protocol", args[5]);
        settings.put("allow.auto.create.topics", "false");
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", "false");
        settings.put("isolation.level", "read_committed");
        // The defaults would keep the rest of the group waiting through several faults.
        settings.put("max.poll.interval.ms", "8000");
        settings.put("request.timeout.ms", "5000");
        if (args[5].equals("classic")) {
            settings.put("session.timeout.ms", "6000");
            settings.put("heartbeat.interval.ms", "1000");
        }
        return settings;
    }

    private static void report(Socket test, ConsumerRecord<String, String> record) throws IOException {
        var line = record.topic() + " " + record.partition() + " " + record.offset() + " " + record.value() + "\n";
        test.getOutputStream().write(line.getBytes(UTF_8));
        if (test.getInputStream().read() < 0) {
            throw new EOFException("the test has closed its connection");
        }
    }

    /** The JVM halts when this hook returns. */
    private static void leave(CountDownLatch closed) {
        leaving = true;
        try {
            closed.await();
        } catch (InterruptedException error) {
            Thread.currentThread().interrupt();
        }
    }
}
