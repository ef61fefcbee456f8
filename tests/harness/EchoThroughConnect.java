import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.kafka.connect.json.JsonConverter;

/**
 * Reads a value with its schema from each line, as a sink does, and prints what Connect made of it. The converter takes
 * some mismatches for 0 or false without a word, so only the way back shows that it understood.
 */
public class EchoThroughConnect {
    public static void main(String[] arguments) throws IOException {
        var converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", "true", "replace.null.with.default", "false"), false);
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = lines.readLine()) != null; ) {
            var read = converter.toConnectData("topic", line.getBytes(StandardCharsets.UTF_8));
            System.out.write(converter.fromConnectData("topic", read.schema(), read.value()));
            System.out.println();
        }
    }
}
