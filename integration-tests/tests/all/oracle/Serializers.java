import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.kafka.common.serialization.IntegerSerializer;
import org.apache.kafka.common.serialization.LongSerializer;
import org.apache.kafka.common.serialization.ShortSerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Prints the bytes of each number as a short, an int and a long, and those of each text. */
public class Serializers {
    public static void main(String[] args) throws Exception {
        ObjectMapper json = new ObjectMapper();
        ArrayNode all = json.createArrayNode();
        for (JsonNode value : json.readTree(System.in)) {
            if (value.isTextual()) {
                all.add(new StringSerializer().serialize("t", value.asText()));
            } else {
                long number = value.asLong();
                all.add(new ShortSerializer().serialize("t", (short) number));
                all.add(new IntegerSerializer().serialize("t", (int) number));
                all.add(new LongSerializer().serialize("t", number));
            }
        }
        json.writeValue(System.out, all);
    }
}
