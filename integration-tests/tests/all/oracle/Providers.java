import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.StringReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.admin.AdminClientConfig;

/** Prints the client id that each properties file gives, after its config providers have run. */
public class Providers {
    public static void main(String[] args) throws Exception {
        ObjectMapper json = new ObjectMapper();
        List<String> ids = new ArrayList<>();
        for (String text : json.readValue(System.in, String[].class)) {
            Properties properties = new Properties();
            properties.load(new StringReader(text));
            ids.add(new AdminClientConfig(properties).getString("client.id"));
        }
        json.writeValue(System.out, ids);
    }
}
