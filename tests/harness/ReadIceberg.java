import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.ContentScanTask;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Table;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.data.parquet.GenericParquetReaders;
import org.apache.iceberg.expressions.AggregateEvaluator;
import org.apache.iceberg.expressions.Expression;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.hadoop.HadoopTables;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.parquet.Parquet;
import org.apache.iceberg.util.ByteBuffers;
import org.apache.iceberg.util.DateTimeUtil;

/**
 * ReadIceberg LOCATION QUESTION...: prints a JSON list of the answers of Iceberg's own library. LOCATION is a table's
 * folder or a metadata file. A question is `rows`, `changes`, `max:COLUMN` or `nan:COLUMN`.
 */
public class ReadIceberg {
    public static void main(String[] arguments) throws IOException {
        Table table = new HadoopTables(new Configuration()).load(arguments[0]);
        var answers = new ArrayList<Object>();
        for (String question : List.of(arguments).subList(1, arguments.length)) {
            String[] words = question.split(":");
            answers.add(switch (words[0]) {
                case "rows" -> rows(table.schema(), IcebergGenerics.read(table).build());
                case "changes" -> changes(table);
                case "max" -> maxFromMetrics(table, words[1]);
                case "nan" -> rows(
                        table.schema(), IcebergGenerics.read(table).where(Expressions.isNaN(words[1])).build());
                default -> throw new IllegalArgumentException(question);
            });
        }
        System.out.write(new ObjectMapper().writeValueAsBytes(answers));
        System.out.flush();
    }

    /** The rows of each file that a snapshot has added or removed. */
    static List<Object> changes(Table table) throws IOException {
        var changes = new ArrayList<Object>();
        try (var tasks = table.newIncrementalChangelogScan().planFiles()) {
            for (var task : tasks) {
                var file = table.io().newInputFile(((ContentScanTask<?>) task).file().location());
                CloseableIterable<Record> records = Parquet.read(file)
                        .project(table.schema())
                        .createReaderFunc(stored -> GenericParquetReaders.buildReader(table.schema(), stored))
                        .build();
                var rows = rows(table.schema(), records);
                changes.add(Map.of("snapshot", task.commitSnapshotId(), "operation", task.operation(), "rows", rows));
            }
        }
        return changes;
    }

    /** As Spark pushes it down. Null where the metrics cannot tell, and the engine must read the rows. */
    static Object maxFromMetrics(Table table, String column) throws IOException {
        var evaluator = AggregateEvaluator.create(table.schema(), List.<Expression>of(Expressions.max(column)));
        try (var tasks = table.newScan().includeColumnStats().planFiles()) {
            tasks.forEach(task -> evaluator.update(task.file()));
        }
        return evaluator.allAggregatorsValid() ? plain(evaluator.result().get(0, Object.class)) : null;
    }

    /** By the schema, because a record that was checked against deletes also holds its position. */
    static List<Object> rows(Schema schema, CloseableIterable<Record> records) throws IOException {
        var rows = new ArrayList<Object>();
        try (records) {
            for (Record record : records) {
                var row = new LinkedHashMap<String, Object>();
                schema.columns().forEach(field -> row.put(field.name(), plain(record.getField(field.name()))));
                rows.add(row);
            }
        }
        return rows;
    }

    /** Times as numbers and bytes as hex, so that JSON loses nothing. */
    static Object plain(Object value) {
        if (value instanceof List<?> items) return items.stream().map(ReadIceberg::plain).toList();
        if (value instanceof Float real) return real.doubleValue();
        if (value instanceof LocalDate date) return date.toEpochDay();
        if (value instanceof LocalTime time) return DateTimeUtil.microsFromTime(time);
        if (value instanceof LocalDateTime time) return DateTimeUtil.microsFromTimestamp(time);
        if (value instanceof OffsetDateTime time) return DateTimeUtil.microsFromTimestamptz(time);
        if (value instanceof ByteBuffer bytes) return HexFormat.of().formatHex(ByteBuffers.toByteArray(bytes));
        if (value instanceof UUID id) return id.toString().replace("-", "");
        return value;
    }
}
