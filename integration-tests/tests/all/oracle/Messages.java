import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.InputStream;
import java.nio.ByteBuffer;
import org.apache.kafka.common.message.*;
import org.apache.kafka.common.protocol.*;

/** Given `schemas` it prints the schemas of the named messages; given `convert`, it reads and writes them. */
public class Messages {
    static final ObjectMapper JSON = new ObjectMapper().enable(JsonParser.Feature.ALLOW_COMMENTS);

    public static void main(String[] args) throws Exception {
        ArrayNode answers = JSON.createArrayNode();
        for (JsonNode question : JSON.readTree(System.in)) {
            try {
                answers.add(args[0].equals("schemas") ? schema(question.asText()) : convert(question));
            } catch (Exception e) {
                answers.addObject().put("error", (e.getCause() == null ? e : e.getCause()).toString());
            }
        }
        JSON.writeValue(System.out, answers);
    }

    static JsonNode schema(String name) throws Exception {
        InputStream file = ApiMessageType.class.getResourceAsStream("/common/message/" + name + ".json");
        return file == null ? JSON.nullNode() : JSON.readTree(file);
    }

    /** Turns the question's bytes into a value, and its value into bytes. */
    static JsonNode convert(JsonNode question) throws Exception {
        String name = question.get("name").asText();
        short version = question.get("version").shortValue();
        String prefix = "org.apache.kafka.common.message." + name;
        Class<?> type = Class.forName(question.has("key") ? prefix + "Data" : prefix);
        Class<?> converter = Class.forName(type.getName() + "JsonConverter");
        byte[] header = header(question, name, version);

        ByteBuffer ours = ByteBuffer.wrap(question.get("bytes").binaryValue()).position(header.length);
        Message read = (Message) type.getConstructor().newInstance();
        read.read(new ByteBufferAccessor(ours), version);
        if (ours.hasRemaining()) {
            throw new IllegalArgumentException(ours.remaining() + " bytes are left over");
        }
        ObjectNode answer = JSON.createObjectNode();
        answer.set("value", (JsonNode) converter.getMethod("write", type, short.class).invoke(null, read, version));

        Object made = converter.getMethod("read", JsonNode.class, short.class).invoke(null, question.get("value"), version);
        byte[] body = encode((Message) made, version);
        return answer.put("bytes", ByteBuffer.allocate(header.length + body.length).put(header).put(body).array());
    }

    static byte[] header(JsonNode question, String name, short version) {
        if (!question.has("key")) {
            return ByteBuffer.allocate(2).putShort(version).array();
        }
        ApiMessageType api = ApiMessageType.fromApiKey(question.get("key").shortValue());
        int correlationId = question.get("correlationId").intValue();
        if (name.endsWith("Response")) {
            return encode(new ResponseHeaderData().setCorrelationId(correlationId), api.responseHeaderVersion(version));
        }
        RequestHeaderData header = new RequestHeaderData()
            .setRequestApiKey(api.apiKey())
            .setRequestApiVersion(version)
            .setCorrelationId(correlationId)
            .setClientId(question.get("clientId").asText());
        return encode(header, api.requestHeaderVersion(version));
    }

    static byte[] encode(Message message, short version) {
        ObjectSerializationCache cache = new ObjectSerializationCache();
        ByteBuffer out = ByteBuffer.allocate(message.size(cache, version));
        message.write(new ByteBufferAccessor(out), cache, version);
        return out.array();
    }
}
