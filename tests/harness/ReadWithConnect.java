import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.util.Date;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.connect.data.ConnectSchema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/**
 * Reads each line of its input, a key or value in hexadecimal, with Kafka Connect's JsonConverter, and prints what a sink
 * would get, as JSON. The argument is the converter's `schemas.enable`.
 */
public class ReadWithConnect {
    public static void main(String[] arguments) throws Exception {
        JsonConverter converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", arguments[0]), false);
        ObjectMapper json = new ObjectMapper();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.US_ASCII));
        for (String line; (line = input.readLine()) != null; ) {
            SchemaAndValue read = converter.toConnectData("topic", line.isEmpty() ? null : HexFormat.of().parseHex(line));
            if (read.schema() != null) {
                ConnectSchema.validateValue(read.schema(), read.value());
            }
            System.out.write(json.writeValueAsBytes(plain(read.value())));
            System.out.println();
        }
    }

    static Object plain(Object value) {
        Map<String, Object> fields = new LinkedHashMap<>();
        if (value instanceof Struct struct) {
            struct.schema().fields().forEach(field -> fields.put(field.name(), plain(struct.get(field))));
            return fields;
        } else if (value instanceof Map<?, ?> map) {
            map.forEach((name, field) -> fields.put(name.toString(), plain(field)));
            return fields;
        } else if (value instanceof List<?> list) {
            return list.stream().map(ReadWithConnect::plain).toList();
        } else if (value instanceof BigDecimal decimal) {
            return "decimal " + decimal.toPlainString();
        } else if (value instanceof byte[] bytes) {
            return "bytes " + HexFormat.of().formatHex(bytes);
        } else if (value instanceof Date date) {
            return "instant " + date.toInstant();
        }
        return value;
    }
}
