import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.Cluster;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Apache's consumer with the assignor of assignor.rs, and a weight of 3. */
public class Weighted implements ConsumerPartitionAssignor {
    private static final byte WEIGHT = 3;
    private static String topic;
    private static boolean cooperative;

    /**
     * Takes the brokers, the group, the topic and whether to be cooperative. Prints the user data
     * of each assignment, and each value until it reads "stop".
     */
    public static void main(String[] args) {
        topic = args[2];
        cooperative = Boolean.parseBoolean(args[3]);
        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("group.id", args[1]);
        settings.put("auto.offset.reset", "earliest");
        settings.put("auto.commit.interval.ms", "300");
        settings.put("heartbeat.interval.ms", "300");
        settings.put("partition.assignment.strategy", List.of(Weighted.class));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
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

    @Override
    public String name() {
        return "weighted";
    }

    @Override
    public List<RebalanceProtocol> supportedProtocols() {
        return List.of(cooperative ? RebalanceProtocol.COOPERATIVE : RebalanceProtocol.EAGER);
    }

    @Override
    public ByteBuffer subscriptionUserData(Set<String> topics) {
        return ByteBuffer.wrap(new byte[] {WEIGHT});
    }

    @Override
    public GroupAssignment assign(Cluster cluster, GroupSubscription group) {
        Map<String, Subscription> members = group.groupSubscription();
        var turns = new ArrayList<String>();
        var owners = new HashMap<TopicPartition, String>();
        var assignments = new HashMap<String, Assignment>();
        members.forEach((id, member) -> {
            turns.addAll(Collections.nCopies(weight(member), id));
            member.ownedPartitions().forEach(partition -> owners.put(partition, id));
            assignments.put(id, new Assignment(new ArrayList<>(), StandardCharsets.UTF_8.encode("led by " + WEIGHT)));
        });
        turns.sort(Comparator.comparing(id -> weight(members.get(id))));
        for (int index = 0; index < cluster.partitionCountForTopic(topic); index++) {
            var partition = new TopicPartition(topic, index);
            String id = turns.get(index % turns.size());
            // Apache's client leaves it to the assignor to withhold a partition that moves.
            if (owners.getOrDefault(partition, id).equals(id)) {
                assignments.get(id).partitions().add(partition);
            }
        }
        return new GroupAssignment(assignments);
    }

    @Override
    public void onAssignment(Assignment assignment, ConsumerGroupMetadata metadata) {
        System.out.println("told " + StandardCharsets.UTF_8.decode(assignment.userData()));
    }

    private static int weight(Subscription member) {
        return member.userData().duplicate().get();
    }
}
