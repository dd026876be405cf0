import com.fasterxml.jackson.databind.*;
import com.fasterxml.jackson.databind.node.*;
import org.jose4j.jwt.consumer.*;
import org.jose4j.keys.*;

/** Checks the signature and the claims of each assertion with jose4j, and prints what each holds. */
public class Assertions {
    public static void main(String[] args) throws Exception {
        ObjectMapper json = new ObjectMapper();
        ArrayNode answers = json.createArrayNode();
        for (JsonNode it : json.readTree(System.in)) {
            String publicKey = it.get("key").asText();
            JwtContext checked = new JwtConsumerBuilder()
                .setVerificationKeyResolver((signed, nesting) -> {
                    try {
                        if (signed.getKeyType().equals("RSA")) return new RsaKeyUtil().fromPemEncoded(publicKey);
                        return new EcKeyUtil().fromPemEncoded(publicKey);
                    } catch (Exception e) {
                        throw new IllegalStateException(e);
                    }
                })
                .setExpectedIssuer("orders").setExpectedSubject("orders").setExpectedAudience("the issuer")
                .setRequireIssuedAt().setRequireNotBefore().setRequireExpirationTime().setRequireJwtId()
                .build().process(it.get("assertion").asText());
            ObjectNode answer = answers.addObject();
            answer.set("header", json.readTree(checked.getJoseObjects().get(0).getHeaders().getFullHeaderAsJsonString()));
            answer.set("claims", json.readTree(checked.getJwtClaims().toJson()));
        }
        json.writeValue(System.out, answers);
    }
}
