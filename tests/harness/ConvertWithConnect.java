import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.confluent.connect.avro.AvroConverter;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.TimeZone;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;
import org.apache.kafka.connect.storage.StringConverter;

/** Answers each line of JSON with what Connect's and Confluent's own converters make of a key or a value. */
public class ConvertWithConnect {
    static final ObjectMapper MAPPER = new ObjectMapper();

    public static void main(String[] arguments) throws Exception {
        TimeZone.setDefault(TimeZone.getTimeZone("UTC"));
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = lines.readLine()) != null; ) {
            var answer = new HashMap<String, Object>();
            try {
                answer.put("bytes", convert(MAPPER.readTree(line)));
            } catch (RuntimeException error) {
                answer.put("error", error + ", from " + error.getCause());
            }
            System.out.write(MAPPER.writeValueAsBytes(answer));
            System.out.println();
        }
    }

    static byte[] convert(JsonNode request) throws Exception {
        var topic = request.get("topic").asText();
        var json = json("BASE64");
        var given = request.get("bytes").binaryValue();
        SchemaAndValue data = request.get("from").asText().equals("avro")
                ? avro(request).toConnectData(topic, given)
                : json.toConnectData(topic, given);
        return switch (request.get("to").asText()) {
            case "avro" -> avro(request).fromConnectData(topic, data.schema(), data.value());
            case "string" -> new StringConverter().fromConnectData(topic, data.schema(), data.value());
            case "header" -> new SimpleHeaderConverter().fromConnectHeader(topic, "h", data.schema(), data.value());
            case "numeric" -> json("NUMERIC").fromConnectData(topic, data.schema(), data.value());
            default -> json.fromConnectData(topic, data.schema(), data.value());
        };
    }

    static JsonConverter json(String decimals) {
        var converter = new JsonConverter();
        converter.configure(Map.of("decimal.format", decimals), false);
        return converter;
    }

    static AvroConverter avro(JsonNode request) {
        var converter = new AvroConverter();
        var isKey = request.get("part").asText().equals("key");
        converter.configure(Map.of("schema.registry.url", request.get("registry").asText()), isKey);
        return converter;
    }
}
