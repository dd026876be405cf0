import com.fasterxml.jackson.databind.*;
import com.fasterxml.jackson.databind.node.*;
import software.amazon.awssdk.auth.credentials.*;
import software.amazon.msk.auth.iam.internals.*;

/** Signs each case with AWS's library: the AWS_MSK_IAM message for a broker, and the URL for OAUTHBEARER. */
public class MskSigner {
    public static void main(String[] args) throws Exception {
        ObjectMapper json = new ObjectMapper();
        AWS4SignedPayloadGenerator signer = new AWS4SignedPayloadGenerator();
        ArrayNode answers = json.createArrayNode();
        for (JsonNode it : json.readTree(System.in)) {
            String id = it.get("id").asText(), secret = it.get("secret").asText(), token = it.get("token").asText();
            AwsCredentials key = token.isEmpty() ? AwsBasicCredentials.create(id, secret) : AwsSessionCredentials.create(id, secret, token);
            var broker = AuthenticationRequestParams.create(it.get("host").asText(), key, "agent");
            var region = AuthenticationRequestParams.create("kafka." + broker.getRegion() + ".amazonaws.com", key, "agent");
            // The library reads the clock twice, so a request that spans two seconds has another lifetime.
            while (true) {
                long second = System.currentTimeMillis() / 1000;
                ObjectNode answer = json.createObjectNode().put("second", second);
                answer.set("payload", json.readTree(signer.signedPayload(broker)));
                answer.put("url", signer.presignRequest(region).getUri().toString());
                if (System.currentTimeMillis() / 1000 == second) {
                    answers.add(answer);
                    break;
                }
            }
        }
        json.writeValue(System.out, answers);
    }
}
