import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.*;
import org.apache.kafka.common.record.Record;
import org.apache.kafka.common.utils.Utils;

/** For each question, reads the log in its bytes, and writes the log that it describes. */
public class Batches {
    static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] args) throws Exception {
        ArrayNode answers = JSON.createArrayNode();
        for (JsonNode question : JSON.readTree(System.in)) {
            ObjectNode answer = answers.addObject();
            answer.put("bytes", Utils.toArray(write(question).buffer()));
            if (question.hasNonNull("bytes")) {
                answer.set("records", read(question.get("bytes").binaryValue()));
            }
        }
        JSON.writeValue(System.out, answers);
    }

    static ArrayNode read(byte[] log) {
        ArrayNode records = JSON.createArrayNode();
        for (RecordBatch batch : MemoryRecords.readableRecords(ByteBuffer.wrap(log)).batches()) {
            batch.ensureValid();
            for (Record record : batch) {
                record.ensureValid();
                ArrayNode headers = records.addObject()
                    .put("offset", record.offset())
                    .put("timestamp", record.timestamp())
                    .put("key", Utils.toNullableArray(record.key()))
                    .put("value", Utils.toNullableArray(record.value()))
                    .putArray("headers");
                for (Header header : record.headers()) {
                    headers.addArray().add(header.key()).add(header.value());
                }
            }
        }
        return records;
    }

    static MemoryRecords write(JsonNode question) throws Exception {
        if (question.has("marker")) {
            ControlRecordType type = ControlRecordType.valueOf(question.get("marker").asText());
            return MemoryRecords.withEndTransactionMarker(1, (short) 0, new EndTransactionMarker(type, 0));
        }
        JsonNode records = question.get("records");
        boolean brokerTime = question.hasNonNull("logAppendTime");
        MemoryRecordsBuilder builder = MemoryRecords.builder(
            ByteBuffer.allocate(1024),
            (byte) question.get("magic").asInt(),
            Compression.of(question.get("codec").asText()).build(),
            brokerTime ? TimestampType.LOG_APPEND_TIME : TimestampType.CREATE_TIME,
            records.get(0).get("offset").asLong(),
            question.path("logAppendTime").asLong(-1),
            question.path("producerId").asLong(-1),
            (short) question.path("producerEpoch").asInt(-1),
            question.path("baseSequence").asInt(-1),
            question.path("transactional").asBoolean(),
            question.path("leaderEpoch").asInt(-1));
        for (JsonNode record : records) {
            List<Header> headers = new ArrayList<>();
            for (JsonNode header : record.get("headers")) {
                headers.add(new RecordHeader(header.get(0).asText(), header.get(1).binaryValue()));
            }
            builder.appendWithOffset(
                record.get("offset").asLong(),
                record.get("timestamp").asLong(),
                record.get("key").binaryValue(),
                record.get("value").binaryValue(),
                headers.toArray(new Header[0]));
        }
        return builder.build();
    }
}
