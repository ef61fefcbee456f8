import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Stands in for MSK's check of an IAM login: the broker takes a token if the program `check-token` does. */
public class MskLogin implements AuthenticateCallbackHandler {
    record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    public void handle(Callback[] callbacks) throws IOException {
        if (callbacks[0] instanceof OAuthBearerValidatorCallback login) {
            Process check = new ProcessBuilder("./check-token", login.tokenValue()).inheritIO().start();
            if (check.onExit().join().exitValue() == 0) {
                login.token(new Token(login.tokenValue(), Set.of(), System.currentTimeMillis() + 900_000, "me", null));
            } else {
                login.error("invalid_token", null, null);
            }
        }
    }

    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

    public void close() {}
}
