import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Apache's consumer as one member of a group. Prints each value until it reads "stop". */
public class Member {
    /** Takes the topic, and then settings as key=value. */
    public static void main(String[] args) {
        var settings = new Properties();
        settings.put("auto.offset.reset", "earliest");
        for (String setting : List.of(args).subList(1, args.length)) {
            String[] parts = setting.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[0]));
            boolean stopped = false;
            while (!stopped) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    stopped |= record.value().equals("stop");
                    System.out.println("value " + record.value());
                }
            }
            consumer.commitSync();
        }
    }
}
