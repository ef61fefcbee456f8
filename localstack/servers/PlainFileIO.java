import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.Map;
import org.apache.iceberg.exceptions.AlreadyExistsException;
import org.apache.iceberg.exceptions.NotFoundException;
import org.apache.iceberg.inmemory.InMemoryInputFile;
import org.apache.iceberg.io.FileIO;
import org.apache.iceberg.io.InputFile;
import org.apache.iceberg.io.OutputFile;
import org.apache.iceberg.io.PositionOutputStream;
import org.apache.iceberg.io.SeekableInputStream;

/** Whole files, on the disk or in the local AWS's S3. It spares the tests the download of the AWS SDK. */
public class PlainFileIO implements FileIO {
    static final String ENDPOINT = "local-aws";
    /** moto checks no signature, but keeps private objects from a request that has none. */
    static final String LOGIN =
            "AWS4-HMAC-SHA256 Credential=test/20200101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0";

    private Map<String, String> properties;

    @Override
    public void initialize(Map<String, String> given) {
        properties = given;
    }

    @Override
    public Map<String, String> properties() {
        return properties;
    }

    @Override
    public InputFile newInputFile(String location) {
        return new Input(location, null);
    }

    /** Believes a manifest's length, as S3FileIO does, so that a wrong one shows. */
    @Override
    public InputFile newInputFile(String location, long length) {
        return new Input(location, length);
    }

    @Override
    public OutputFile newOutputFile(String location) {
        return new Output(location);
    }

    @Override
    public void deleteFile(String location) {
        perform("DELETE", location, null);
    }

    /** Null if there is no such file. */
    private byte[] perform(String method, String location, byte[] content) {
        try {
            return location.startsWith("s3://") ? inS3(method, location, content) : onDisk(method, location, content);
        } catch (NoSuchFileException missing) {
            return null;
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static byte[] onDisk(String method, String location, byte[] content) throws IOException {
        Path file = Path.of(location.replaceFirst("^file:", ""));
        if (!file.isAbsolute()) throw new IllegalArgumentException("Neither in S3 nor on the disk: " + location);
        if (method.equals("GET")) return Files.readAllBytes(file);
        if (method.equals("DELETE")) {
            Files.delete(file);
        } else {
            Files.createDirectories(file.getParent());
            Files.write(file, content);
        }
        return new byte[0];
    }

    private byte[] inS3(String method, String location, byte[] content) throws IOException {
        String path = URLEncoder.encode(location.substring("s3:/".length()), StandardCharsets.UTF_8);
        var url = URI.create(properties.get(ENDPOINT) + path.replace("%2F", "/").replace("+", "%20")).toURL();
        var request = (HttpURLConnection) url.openConnection();
        request.setRequestMethod(method);
        request.setRequestProperty("Authorization", LOGIN);
        if (content != null) {
            request.setRequestProperty("Content-Type", "application/octet-stream");
            request.setDoOutput(true);
            request.getOutputStream().write(content);
        }
        if (request.getResponseCode() == 404 && content == null) return null;
        try (var answer = request.getInputStream()) {
            return answer.readAllBytes();
        }
    }

    private class Input implements InputFile {
        private final String location;
        private final Long length;
        private InputFile fetched;

        Input(String location, Long length) {
            this.location = location;
            this.length = length;
        }

        private InputFile fetched() {
            if (!exists()) throw new NotFoundException("No such file: %s", location);
            return fetched;
        }

        public boolean exists() {
            if (fetched == null) {
                byte[] content = perform("GET", location, null);
                if (content != null) fetched = new InMemoryInputFile(location, content);
            }
            return fetched != null;
        }

        public long getLength() {
            return length != null ? length : fetched().getLength();
        }

        public SeekableInputStream newStream() {
            return fetched().newStream();
        }

        public String location() {
            return location;
        }
    }

    private class Output implements OutputFile {
        private final String location;

        Output(String location) {
            this.location = location;
        }

        public PositionOutputStream create() {
            if (toInputFile().exists()) throw new AlreadyExistsException("The file exists: %s", location);
            return createOrOverwrite();
        }

        public PositionOutputStream createOrOverwrite() {
            var content = new ByteArrayOutputStream();
            return new PositionOutputStream() {
                public long getPos() {
                    return content.size();
                }

                public void write(int octet) {
                    content.write(octet);
                }

                public void write(byte[] octets, int start, int count) {
                    content.write(octets, start, count);
                }

                public void close() {
                    perform("PUT", location, content.toByteArray());
                }
            };
        }

        public InputFile toInputFile() {
            return newInputFile(location);
        }

        public String location() {
            return location;
        }
    }
}
