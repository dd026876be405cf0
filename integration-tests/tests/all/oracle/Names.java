import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.Errors;

/** Prints every error code and API key. */
public class Names {
    public static void main(String[] args) throws Exception {
        ObjectMapper json = new ObjectMapper();
        ObjectNode all = json.createObjectNode();
        for (Errors error : Errors.values()) {
            boolean retriable = error.exception() instanceof RetriableException;
            all.withArray("errors").addArray().add(error.code()).add(error.name()).add(retriable);
        }
        for (ApiKeys key : ApiKeys.values()) {
            all.withArray("keys").addArray().add(key.id).add(key.name);
        }
        json.writeValue(System.out, all);
    }
}
