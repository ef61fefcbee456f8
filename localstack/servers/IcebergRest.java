import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JacksonException;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Base64;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.exceptions.NoSuchWarehouseException;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.jdbc.JdbcClientPool;
import org.apache.iceberg.rest.CatalogHandlers;
import org.apache.iceberg.rest.Endpoint;
import org.apache.iceberg.rest.RESTCatalogProperties.SnapshotMode;
import org.apache.iceberg.rest.RESTUtil;
import org.apache.iceberg.rest.requests.CreateNamespaceRequest;
import org.apache.iceberg.rest.requests.CreateTableRequest;
import org.apache.iceberg.rest.requests.RenameTableRequest;
import org.apache.iceberg.rest.requests.UpdateTableRequest;
import org.apache.iceberg.rest.responses.ConfigResponse;
import org.apache.iceberg.rest.responses.ErrorResponse;

/**
 * IcebergRest HOST PORT S3_ENDPOINT: HTTP in front of Iceberg's own request handlers, one request at a time. Each
 * warehouse is a catalog of its own. Its prefix is its location in Base64, so a prefix outlives a restart.
 */
public class IcebergRest {
    static final String DATABASE = "jdbc:sqlite:catalog.db?synchronous=OFF";
    static final JdbcClientPool POOL = new JdbcClientPool(1, DATABASE, Map.of());
    static final Map<String, JdbcCatalog> CATALOGS = new HashMap<>();
    static final Map<Endpoint, Handler> ROUTES = new LinkedHashMap<>();
    static ObjectMapper json;
    static String s3Endpoint;

    interface Handler {
        /** Null for an answer without content. */
        Object answer(Call call) throws IOException;
    }

    interface Action {
        void perform(Call call) throws IOException;
    }

    /** `path` is as in /v1/PREFIX/namespaces/NAMESPACE/tables/TABLE. */
    record Call(String[] path, Map<String, String> query, byte[] content) {
        JdbcCatalog catalog() {
            return catalogAt(path[2]);
        }

        Namespace namespace() {
            return Namespace.of(RESTUtil.decodeString(path[4]).split("\u001f"));
        }

        TableIdentifier table() {
            return TableIdentifier.of(namespace(), RESTUtil.decodeString(path[6]));
        }

        <T> T body(Class<T> type) throws IOException {
            return json.readValue(content, type);
        }
    }

    public static void main(String[] arguments) throws Exception {
        // Not public, but it is what decides how strictly Apache's own server parses.
        var mapper = Class.forName("org.apache.iceberg.rest.RESTObjectMapper").getDeclaredMethod("mapper");
        mapper.setAccessible(true);
        json = (ObjectMapper) mapper.invoke(null);
        s3Endpoint = arguments[2];
        addRoutes();
        System.setProperty("sun.net.httpserver.nodelay", "true");
        var server = HttpServer.create(new InetSocketAddress(arguments[0], Integer.parseInt(arguments[1])), 256);
        server.createContext("/", IcebergRest::serve);
        server.start();
    }

    static void addRoutes() {
        ROUTES.put(Endpoint.V1_LIST_NAMESPACES, call -> {
            String parent = call.query.getOrDefault("parent", "");
            return CatalogHandlers.listNamespaces(
                    call.catalog(), parent.isEmpty() ? Namespace.empty() : Namespace.of(parent.split("\u001f")));
        });
        ROUTES.put(Endpoint.V1_CREATE_NAMESPACE,
                call -> CatalogHandlers.createNamespace(call.catalog(), call.body(CreateNamespaceRequest.class)));
        ROUTES.put(Endpoint.V1_LOAD_NAMESPACE, call -> CatalogHandlers.loadNamespace(call.catalog(), call.namespace()));
        addAction(Endpoint.V1_NAMESPACE_EXISTS,
                call -> CatalogHandlers.namespaceExists(call.catalog(), call.namespace()));
        addAction(Endpoint.V1_DELETE_NAMESPACE,
                call -> CatalogHandlers.dropNamespace(call.catalog(), call.namespace()));
        ROUTES.put(Endpoint.V1_LIST_TABLES, call -> CatalogHandlers.listTables(call.catalog(), call.namespace()));
        ROUTES.put(Endpoint.V1_CREATE_TABLE, call -> {
            var request = call.body(CreateTableRequest.class);
            return request.stageCreate()
                    ? CatalogHandlers.stageTableCreate(call.catalog(), call.namespace(), request)
                    : CatalogHandlers.createTable(call.catalog(), call.namespace(), request);
        });
        ROUTES.put(Endpoint.V1_LOAD_TABLE, call -> {
            var snapshots = SnapshotMode.valueOf(call.query.getOrDefault("snapshots", "all").toUpperCase());
            return CatalogHandlers.loadTable(call.catalog(), call.table(), snapshots);
        });
        addAction(Endpoint.V1_TABLE_EXISTS, call -> CatalogHandlers.tableExists(call.catalog(), call.table()));
        ROUTES.put(Endpoint.V1_UPDATE_TABLE,
                call -> CatalogHandlers.updateTable(call.catalog(), call.table(), call.body(UpdateTableRequest.class)));
        addAction(Endpoint.V1_DELETE_TABLE, call -> {
            if (Boolean.parseBoolean(call.query.get("purgeRequested"))) {
                CatalogHandlers.purgeTable(call.catalog(), call.table());
            } else {
                CatalogHandlers.dropTable(call.catalog(), call.table());
            }
        });
        addAction(Endpoint.V1_RENAME_TABLE,
                call -> CatalogHandlers.renameTable(call.catalog(), call.body(RenameTableRequest.class)));
    }

    static void addAction(Endpoint endpoint, Action action) {
        ROUTES.put(endpoint, call -> {
            action.perform(call);
            return null;
        });
    }

    static void serve(HttpExchange exchange) throws IOException {
        Object answer;
        int status;
        try {
            answer = route(exchange);
            status = answer == null ? 204 : 200;
        } catch (Exception error) {
            status = statusOf(error);
            if (status != 404) error.printStackTrace();
            String type = error.getClass().getSimpleName();
            answer = ErrorResponse.builder()
                    .responseCode(status).withType(type).withMessage(error.getMessage()).build();
        }
        try (exchange) {
            if (answer == null || exchange.getRequestMethod().equals("HEAD")) {
                exchange.sendResponseHeaders(status, -1);
                return;
            }
            byte[] content = json.writeValueAsBytes(answer);
            exchange.getResponseHeaders().set("Content-Type", "application/json");
            exchange.sendResponseHeaders(status, content.length);
            exchange.getResponseBody().write(content);
        }
    }

    static Object route(HttpExchange exchange) throws IOException {
        String method = exchange.getRequestMethod(), path = exchange.getRequestURI().getRawPath();
        String encoded = exchange.getRequestURI().getRawQuery();
        Map<String, String> query = encoded == null || encoded.isEmpty() ? Map.of() : RESTUtil.decodeFormData(encoded);
        var call = new Call(path.split("/"), query, exchange.getRequestBody().readAllBytes());
        if (method.equals("GET") && path.equals("/v1/config")) return config(query.getOrDefault("warehouse", ""));
        for (var endpoint : ROUTES.keySet()) {
            String pattern = endpoint.path().replaceAll("\\{\\w+}", "[^/]+");
            if (endpoint.httpMethod().equals(method) && Pattern.matches(pattern, path)) {
                return ROUTES.get(endpoint).answer(call);
            }
        }
        throw new IllegalArgumentException("No route for " + method + " " + path);
    }

    static int statusOf(Exception error) {
        return switch (error.getClass().getSimpleName()) {
            case "IllegalArgumentException", "ValidationException" -> 400;
            case "NoSuchWarehouseException", "NoSuchNamespaceException", "NoSuchTableException" -> 404;
            case "NoSuchIcebergTableException", "NotFoundException" -> 404;
            case "UnsupportedOperationException" -> 406;
            case "AlreadyExistsException", "CommitFailedException", "NamespaceNotEmptyException" -> 409;
            case "UnprocessableEntityException" -> 422;
            default -> error instanceof JacksonException ? 400 : 500;
        };
    }

    static ConfigResponse config(String warehouse) {
        String prefix = Base64.getUrlEncoder().withoutPadding().encodeToString(warehouse.getBytes(UTF_8));
        catalogAt(prefix);
        return ConfigResponse.builder()
                .withOverride("prefix", prefix)
                .withEndpoints(List.copyOf(ROUTES.keySet()))
                .build();
    }

    static JdbcCatalog catalogAt(String prefix) {
        String warehouse = new String(Base64.getUrlDecoder().decode(prefix), UTF_8);
        if (!warehouse.matches("(s3:/|file:)?/.+")) {
            throw new NoSuchWarehouseException("Warehouse does not exist: %s", warehouse);
        }
        return CATALOGS.computeIfAbsent(warehouse, name -> {
            var catalog = new JdbcCatalog(null, properties -> POOL, true);
            catalog.initialize(name, Map.of(
                    "uri", DATABASE,
                    "warehouse", warehouse,
                    // Else a table could be created in a namespace that does not exist.
                    "jdbc.strict-mode", "true",
                    "io-impl", PlainFileIO.class.getName(),
                    PlainFileIO.ENDPOINT, s3Endpoint));
            return catalog;
        });
    }
}
