import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.UUID;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.ManifestFiles;
import org.apache.iceberg.MetadataColumns;
import org.apache.iceberg.RewriteFiles;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Snapshot;
import org.apache.iceberg.Table;
import org.apache.iceberg.TableProperties;
import org.apache.iceberg.TableUtil;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.data.parquet.GenericParquetWriter;
import org.apache.iceberg.events.CreateSnapshotEvent;
import org.apache.iceberg.exceptions.CommitFailedException;
import org.apache.iceberg.exceptions.ValidationException;
import org.apache.iceberg.io.DataWriter;
import org.apache.iceberg.parquet.Parquet;

/** Another engine's compaction of an unpartitioned table. It moves the rows, so remembered positions become wrong. */
class IcebergRewrite {
    private final Table table;
    private final RewriteFiles rewrite;
    private final List<DataFile> written = new ArrayList<>();

    IcebergRewrite(Table table, String codec) throws IOException {
        this.table = table;
        Snapshot start = table.currentSnapshot();
        if (start == null) throw new IllegalStateException("The table has no snapshot to rewrite");
        // As in Spark, the new files keep the starting sequence number and, in version 3, the rows' lineage.
        rewrite = table.newRewrite()
                .validateFromSnapshot(start.snapshotId())
                .dataSequenceNumber(start.sequenceNumber());
        Schema schema = table.schema();
        if (TableUtil.supportsRowLineage(table)) schema = MetadataColumns.schemaWithRowLineage(schema);

        var rows = new ArrayList<Record>();
        try (var records = IcebergGenerics.read(table).useSnapshot(start.snapshotId()).project(schema).build()) {
            records.forEach(rows::add);
        }
        Collections.reverse(rows);
        int half = rows.size() / 2;
        for (var part : List.of(rows.subList(0, half), rows.subList(half, rows.size()))) {
            if (!part.isEmpty()) written.add(write(schema, part, codec));
        }
        written.forEach(rewrite::addFile);
        removeFilesOf(start);
    }

    /** The new snapshot's id, or null if another commit was in the way. */
    Long commit() {
        try {
            rewrite.commit();
        } catch (ValidationException | CommitFailedException conflict) {
            conflict.printStackTrace();
            written.forEach(file -> table.io().deleteFile(file.location()));
            return null;
        }
        // Not the current snapshot's, which may already be a later writer's.
        return ((CreateSnapshotEvent) rewrite.updateEvent()).snapshotId();
    }

    private DataFile write(Schema schema, List<Record> rows, String codec) throws IOException {
        String location = table.locationProvider().newDataLocation("rewritten-" + UUID.randomUUID() + ".parquet");
        String groupRows = String.valueOf(Math.max(1, rows.size() / 3));
        DataWriter<Record> writer = Parquet.writeData(table.io().newOutputFile(location))
                .forTable(table)
                .schema(schema)
                .createWriterFunc(GenericParquetWriter::create)
                .set(TableProperties.PARQUET_COMPRESSION, codec)
                // A row group is always full when its size is checked.
                .set(TableProperties.PARQUET_ROW_GROUP_SIZE_BYTES, "1")
                .set(TableProperties.PARQUET_ROW_GROUP_CHECK_MIN_RECORD_COUNT, groupRows)
                .set(TableProperties.PARQUET_ROW_GROUP_CHECK_MAX_RECORD_COUNT, groupRows)
                .build();
        try (writer) {
            rows.forEach(writer::write);
        }
        return writer.toDataFile();
    }

    private void removeFilesOf(Snapshot snapshot) throws IOException {
        for (var manifest : snapshot.dataManifests(table.io())) {
            try (var files = ManifestFiles.read(manifest, table.io(), table.specs())) {
                files.forEach(file -> rewrite.deleteFile(file.copy()));
            }
        }
        for (var manifest : snapshot.deleteManifests(table.io())) {
            try (var files = ManifestFiles.readDeleteManifest(manifest, table.io(), table.specs())) {
                files.forEach(file -> rewrite.deleteFile(file.copy()));
            }
        }
    }
}
