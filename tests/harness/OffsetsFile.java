import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.Map;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.runtime.standalone.StandaloneConfig;
import org.apache.kafka.connect.storage.FileOffsetBackingStore;

/** Writes FILE with Kafka Connect's own store, from pairs of KEY and VALUE. An empty value is a tombstone. */
public class OffsetsFile {
    public static void main(String[] arguments) throws Exception {
        var converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", "false"), true);
        var store = new FileOffsetBackingStore(converter);
        store.configure(new StandaloneConfig(Map.of(
            "bootstrap.servers", "unused:1",
            "key.converter", JsonConverter.class.getName(),
            "value.converter", JsonConverter.class.getName(),
            "offset.storage.file.filename", arguments[0])));
        store.start();
        for (int at = 1; at < arguments.length; at += 2) {
            store.set(Collections.singletonMap(bytes(arguments[at]), bytes(arguments[at + 1])), null).get();
        }
        store.stop();
    }

    static ByteBuffer bytes(String text) {
        return text.isEmpty() ? null : ByteBuffer.wrap(text.getBytes(StandardCharsets.UTF_8));
    }
}
