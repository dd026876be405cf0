import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.ByteBuffer;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.*;
import org.apache.kafka.clients.consumer.internals.ConsumerProtocol;
import org.apache.kafka.common.*;
import org.apache.kafka.common.utils.Utils;

/**
 * For each group: leads it from the subscriptions given, writes the same members' subscriptions
 * itself, and reads the assignments given.
 */
public class Main {
    public static void main(String[] args) throws Exception {
        ObjectMapper json = new ObjectMapper();
        List<Object> answers = new ArrayList<>();
        for (JsonNode group : json.readTree(System.in)) {
            String name = group.get("assignor").asText();
            Map<String, Subscription> theirs = new TreeMap<>();
            for (JsonNode member : group.get("members")) {
                ByteBuffer bytes = ByteBuffer.wrap(member.get("subscription").binaryValue());
                theirs.put(member.get("id").asText(), ConsumerProtocol.deserializeSubscription(bytes));
            }
            Map<String, Assignment> led = assignor(name)
                .assign(cluster(group.get("topics")), new GroupSubscription(theirs))
                .groupAssignment();

            List<Object> members = new ArrayList<>();
            for (JsonNode member : group.get("members")) {
                String id = member.get("id").asText();
                ByteBuffer given = ByteBuffer.wrap(member.get("assignment").binaryValue());
                members.add(Map.of(
                    "assignment", Utils.toArray(ConsumerProtocol.serializeAssignment(led.get(id))),
                    "subscription", subscribe(assignor(name), member),
                    "read", ConsumerProtocol.deserializeAssignment(given).partitions().stream()
                        .map(p -> List.of(p.topic(), p.partition())).toList()));
            }
            answers.add(members);
        }
        json.writeValue(System.out, answers);
    }

    static ConsumerPartitionAssignor assignor(String name) {
        List<ConsumerPartitionAssignor> all = List.of(
            new RangeAssignor(), new RoundRobinAssignor(), new StickyAssignor(), new CooperativeStickyAssignor());
        return all.stream().filter(known -> known.name().equals(name)).findAny().orElseThrow();
    }

    static byte[] subscribe(ConsumerPartitionAssignor assignor, JsonNode member) {
        List<String> topics = new ArrayList<>();
        member.get("topics").forEach(topic -> topics.add(topic.asText()));
        List<TopicPartition> held = new ArrayList<>();
        member.get("held").forEach(p -> held.add(new TopicPartition(p.get(0).asText(), p.get(1).asInt())));
        int generation = member.get("generation").asInt();
        assignor.onAssignment(new Assignment(held), new ConsumerGroupMetadata("g", generation, "m", Optional.empty()));
        boolean keeps = assignor.supportedProtocols().contains(RebalanceProtocol.COOPERATIVE);
        Subscription subscription = new Subscription(
            topics, assignor.subscriptionUserData(new HashSet<>(topics)), keeps ? held : List.of(),
            generation, Optional.ofNullable(member.get("rack").textValue()));
        return Utils.toArray(ConsumerProtocol.serializeSubscription(subscription));
    }

    /** A partition's one replica is in rack r0 if its index is even, and else in r1. */
    static Cluster cluster(JsonNode topics) {
        List<Node> nodes = List.of(new Node(0, "localhost", 1, "r0"), new Node(1, "localhost", 1, "r1"));
        List<PartitionInfo> partitions = new ArrayList<>();
        for (JsonNode topic : topics) {
            for (int index = 0; index < topic.get(1).asInt(); index++) {
                Node[] replicas = {nodes.get(index % 2)};
                partitions.add(new PartitionInfo(topic.get(0).asText(), index, replicas[0], replicas, replicas));
            }
        }
        return new Cluster("c", nodes, partitions, Set.of(), Set.of());
    }
}
