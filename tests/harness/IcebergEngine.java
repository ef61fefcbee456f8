import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.hadoop.HadoopTables;
import org.apache.iceberg.rest.RESTCatalog;
import org.apache.iceberg.util.SnapshotUtil;

/** IcebergEngine S3_ENDPOINT: answers each line of JSON with one. iceberg_engine.py lists the requests. */
public class IcebergEngine {
    static final Configuration HADOOP = new Configuration();
    static final Map<String, RESTCatalog> CATALOGS = new HashMap<>();
    static String s3Endpoint;
    static IcebergRewrite pending;

    /** Hadoop's own leaves checksum files that other writers make stale, and its rename replaces their commits. */
    public static class SharedFolder extends RawLocalFileSystem {
        @Override
        public boolean rename(Path from, Path to) throws IOException {
            try {
                Files.createLink(pathToFile(to).toPath(), pathToFile(from).toPath());
            } catch (FileAlreadyExistsException taken) {
                return false;
            }
            return delete(from, false);
        }

        /** It would start a process for each file. */
        @Override
        public void setPermission(Path path, FsPermission permission) {}
    }

    public static void main(String[] arguments) throws IOException {
        s3Endpoint = arguments[0];
        HADOOP.setClass("fs.file.impl", SharedFolder.class, FileSystem.class);
        var json = new ObjectMapper();
        var requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = requests.readLine()) != null; ) {
            byte[] answer;
            try {
                answer = json.writeValueAsBytes(Collections.singletonMap("answer", answer(json.readTree(line))));
            } catch (Exception error) {
                var trace = new StringWriter();
                error.printStackTrace(new PrintWriter(trace));
                answer = json.writeValueAsBytes(Map.of("error", trace.toString()));
            }
            System.out.write(answer);
            System.out.println();
        }
    }

    static Object answer(JsonNode request) throws IOException {
        String action = request.get("action").asText();
        if (action.equals("commit_rewrite")) return pending.commit();
        Table table = load(request.get("table"));
        Long snapshot = request.hasNonNull("snapshot") ? request.get("snapshot").asLong() : null;
        switch (action) {
            case "rows" -> {
                var scan = IcebergGenerics.read(table);
                if (snapshot == null) return ReadIceberg.rows(table.schema(), scan.build());
                return ReadIceberg.rows(SnapshotUtil.schemaFor(table, snapshot), scan.useSnapshot(snapshot).build());
            }
            case "prepare_rewrite" -> pending = new IcebergRewrite(table, request.get("codec").asText());
            case "expire" -> table.expireSnapshots().expireOlderThan(Long.MAX_VALUE).retainLast(1).commit();
            case "delete_all" -> table.newDelete().deleteFromRowFilter(Expressions.alwaysTrue()).commit();
            case "roll_back" -> table.manageSnapshots().rollbackTo(snapshot).commit();
            default -> throw new IllegalArgumentException(action);
        }
        return table.currentSnapshot() == null ? null : table.currentSnapshot().snapshotId();
    }

    static Table load(JsonNode table) {
        if (table.isTextual()) return new HadoopTables(HADOOP).load(table.asText());
        String url = table.get(0).asText(), warehouse = table.get(1).asText();
        var catalog = CATALOGS.computeIfAbsent(url + " " + warehouse, key -> {
            var opened = new RESTCatalog();
            opened.initialize("rest", Map.of(
                    "uri", url,
                    "warehouse", warehouse,
                    "io-impl", PlainFileIO.class.getName(),
                    PlainFileIO.ENDPOINT, s3Endpoint));
            return opened;
        });
        return catalog.loadTable(TableIdentifier.of(table.get(2).asText(), table.get(3).asText()));
    }
}
