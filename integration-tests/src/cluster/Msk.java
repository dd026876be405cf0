import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.net.*;
import java.nio.file.*;
import java.security.*;
import java.time.*;
import java.time.format.DateTimeFormatter;
import java.util.*;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.*;
import javax.security.auth.login.AppConfigurationEntry;
import javax.security.sasl.*;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.*;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;
import org.apache.kafka.common.security.plain.PlainLoginModule;

/** Makes a broker check IAM logins as Amazon MSK does. msk.rs says which keys it knows. */
public class Msk extends PlainLoginModule {
    static final String REGION = "eu-west-1";
    static final List<String> SIGNED = List.of("Action", "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date",
        "X-Amz-Expires", "X-Amz-Security-Token", "X-Amz-SignedHeaders");

    static {
        Security.addProvider(new Provider("MSK", "1", "") {{
            put("SaslServerFactory.AWS_MSK_IAM", Factory.class.getName());
        }});
    }

    /** The principal that signed a request, whose parameters have their names in lower case. */
    static String verify(String mechanism, Map<String, String> request, String host) throws Exception {
        String[] credential = request.get("x-amz-credential").split("/", 2);
        String id = credential[0], date = request.get("x-amz-date");
        String scope = date.substring(0, 8) + "/" + REGION + "/kafka-cluster/aws4_request";
        Instant signed = DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX").parse(date, Instant::from);
        require(credential[1].equals(scope), "wrong scope");
        require(request.get("action").equals("kafka-cluster:Connect"), "wrong action");
        require(Duration.between(signed, Instant.now()).abs().toMinutes() < 5, "wrong time");
        require(Objects.equals(request.get("x-amz-security-token"), id.contains("-") ? "token/of+" + id : null),
            "wrong session token");

        StringJoiner query = new StringJoiner("&");
        for (String name : SIGNED) {
            String value = request.get(name.toLowerCase(Locale.ROOT));
            if (value != null) query.add(name + "=" + URLEncoder.encode(value, UTF_8));
        }
        String canonical = String.join("\n", "GET", "/", query.toString(), "host:" + host, "", "host", sha256(""));
        byte[] key = ("AWS4secret/of+" + id).getBytes(UTF_8);
        for (String part : scope.split("/")) key = hmac(key, part);
        byte[] signature = hmac(key, String.join("\n", "AWS4-HMAC-SHA256", date, scope, sha256(canonical)));
        require(HexFormat.of().formatHex(signature).equals(request.get("x-amz-signature")), "wrong signature");

        Files.writeString(Path.of(System.getProperty("msk.logins")), mechanism + " " + id + "\n", StandardOpenOption.APPEND);
        return id.split("-")[0];
    }

    static void require(boolean holds, String otherwise) throws GeneralSecurityException {
        if (!holds) throw new GeneralSecurityException(otherwise);
    }

    static String sha256(String text) throws Exception {
        return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
    }

    static byte[] hmac(byte[] key, String text) throws Exception {
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(text.getBytes(UTF_8));
    }

    public static class Factory implements SaslServerFactory {
        public SaslServer createSaslServer(String mechanism, String protocol, String host, Map<String, ?> properties, CallbackHandler handler) {
            return new Server();
        }

        public String[] getMechanismNames(Map<String, ?> properties) {
            return new String[] {"AWS_MSK_IAM"};
        }
    }

    static class Server implements SaslServer {
        String principal;

        public byte[] evaluateResponse(byte[] message) {
            try {
                Map<String, String> request = new ObjectMapper().readValue(message, new TypeReference<>() {});
                require(request.get("version").equals("2020_10_22"), "wrong version");
                require(request.get("host").equals("localhost"), "wrong host");
                principal = verify(getMechanismName(), request, "localhost");
                return "{\"version\":\"2020_10_22\",\"request-id\":\"1\"}".getBytes(UTF_8);
            } catch (Exception e) {
                throw new SaslAuthenticationException("Access denied: " + e.getMessage());
            }
        }

        public String getMechanismName() { return "AWS_MSK_IAM"; }
        public boolean isComplete() { return principal != null; }
        public String getAuthorizationID() { return principal; }
        public Object getNegotiatedProperty(String name) { return null; }
        public byte[] unwrap(byte[] bytes, int offset, int length) { throw new IllegalStateException(); }
        public byte[] wrap(byte[] bytes, int offset, int length) { throw new IllegalStateException(); }
        public void dispose() {}
    }

    public static class Validator implements AuthenticateCallbackHandler {
        public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
            if (!(callbacks[0] instanceof OAuthBearerValidatorCallback callback)) {
                throw new UnsupportedCallbackException(callbacks[0]);
            }
            try {
                URI url = new URI(new String(Base64.getUrlDecoder().decode(callback.tokenValue()), UTF_8));
                Map<String, String> request = new HashMap<>();
                for (String pair : url.getRawQuery().split("&")) {
                    String[] parts = pair.split("=");
                    request.put(parts[0].toLowerCase(Locale.ROOT), URLDecoder.decode(parts[1], UTF_8));
                }
                require(url.getHost().equals("kafka." + REGION + ".amazonaws.com"), "wrong host");
                String principal = verify("OAUTHBEARER", request, url.getHost());
                long now = System.currentTimeMillis();
                callback.token(new BasicOAuthBearerToken(callback.tokenValue(), Set.of(), now + 900_000, principal, now));
            } catch (Exception e) {
                callback.error("Access denied: " + e.getMessage(), null, null);
            }
        }

        public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> entries) {}
        public void close() {}
    }
}
