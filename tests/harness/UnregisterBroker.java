import java.util.Map;
import org.apache.kafka.clients.admin.Admin;

/** Makes a cluster forget a stopped broker until it starts again: UnregisterBroker SERVERS ID */
public class UnregisterBroker {
    public static void main(String[] arguments) throws Exception {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", arguments[0]))) {
            admin.unregisterBroker(Integer.parseInt(arguments[1])).all().get();
        }
    }
}
