import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's command-line tools one after another in one JVM, since starting a JVM costs far more than
 * any of them. Each line of input is a {@link Call} in JSON, and is answered by a {@link Result}.
 */
public final class Tools {
    public record Call(String mainClass, String[] args, String stdin) {}

    public record Result(int status, String stdout, String stderr) {}

    private static final ByteArrayOutputStream stdout = new ByteArrayOutputStream();
    private static final ByteArrayOutputStream stderr = new ByteArrayOutputStream();

    /** The first exit status that the running tool asked for. */
    private static Integer status;

    public static void main(String[] args) throws IOException, ReflectiveOperationException {
        ObjectMapper json = new ObjectMapper();
        BufferedReader calls = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        PrintStream results = System.out;
        System.setOut(new PrintStream(stdout, true, UTF_8));
        System.setErr(new PrintStream(stderr, true, UTF_8));
        Exit.setExitProcedure((code, message) -> {
            status = status == null ? code : status;
            throw new Error("exit " + code);
        });
        for (String line; (line = calls.readLine()) != null; ) {
            results.println(json.writeValueAsString(run(json.readValue(line, Call.class))));
        }
        Runtime.getRuntime().halt(0);
    }

    private static Result run(Call call) throws ReflectiveOperationException {
        status = null;
        stdout.reset();
        stderr.reset();
        System.setIn(new ByteArrayInputStream(call.stdin().getBytes(UTF_8)));
        try {
            Class.forName(call.mainClass()).getMethod("main", String[].class).invoke(null, (Object) call.args());
        } catch (InvocationTargetException e) {
            if (status == null) {
                e.getCause().printStackTrace();
                status = 1;
            }
        }
        return new Result(status == null ? 0 : status, stdout.toString(UTF_8), stderr.toString(UTF_8));
    }
}
