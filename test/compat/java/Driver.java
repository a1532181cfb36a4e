import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.StringJoiner;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import sun.misc.Signal;

/** Drives Kafka's own Java client. ../driver/driver.go defines the protocol. */
public final class Driver {
    private static volatile boolean stopped;

    public static void main(String[] args) {
        try {
            JsonNode job = new ObjectMapper().readTree(args[0]);
            StringJoiner brokers = new StringJoiner(",");
            job.get("brokers").forEach(broker -> brokers.add(broker.asText()));
            Properties config = new Properties();
            config.put("bootstrap.servers", brokers.toString());
            config.put("client.id", job.get("client").asText());
            if (job.get("op").asText().equals("produce")) {
                produce(job, config);
            } else {
                consume(job, config);
            }
        } catch (IOException | RuntimeException e) {
            failIf(e);
        }
    }

    private static void failIf(Exception e) {
        if (e != null) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static void produce(JsonNode job, Properties config) throws IOException {
        config.put("compression.type", job.get("codec").asText());
        String transactionalId = job.get("transactionalId").asText();
        if (!transactionalId.isEmpty()) {
            config.put("transactional.id", transactionalId);
        }
        var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
        if (!transactionalId.isEmpty()) {
            producer.initTransactions();
            producer.beginTransaction();
        }
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            String[] fields = line.split("\t", -1);
            if (fields.length == 1) {
                obey(producer, line);
                continue;
            }
            var record = new ProducerRecord<>(job.get("topic").asText(), fields[0].isEmpty() ? null : fields[0], fields[1]);
            if (fields.length > 2) {
                record.headers().add("id", fields[2].getBytes(UTF_8));
            }
            producer.send(record, (metadata, e) -> failIf(e));
        }
        producer.close();
    }

    private static void obey(KafkaProducer<String, String> producer, String command) {
        producer.flush();
        if (!command.equals("flush")) {
            Runnable end = command.equals("commit") ? producer::commitTransaction : producer::abortTransaction;
            end.run();
            producer.beginTransaction();
        }
        System.out.println("ok");
    }

    private static void consume(JsonNode job, Properties config) {
        Signal.handle(new Signal("TERM"), signal -> stopped = true);
        String topic = job.get("topic").asText();
        boolean member = job.get("op").asText().equals("join");
        config.put("auto.offset.reset", job.get("reset").asText());
        config.put("isolation.level", "read_committed");
        if (member) {
            config.put("group.id", job.get("group").asText());
            if (job.get("consumerProtocol").asBoolean()) {
                config.put("group.protocol", "consumer");
            } else {
                config.put("session.timeout.ms", 4000);
                config.put("heartbeat.interval.ms", 300);
            }
            config.put("auto.commit.interval.ms", 200);
        }
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            if (member) {
                consumer.subscribe(List.of(topic));
            } else {
                consumer.assign(IntStream.range(0, job.get("partitions").asInt()).mapToObj(p -> new TopicPartition(topic, p)).toList());
            }
            while (!stopped) {
                StringBuilder out = new StringBuilder();
                consumer.poll(Duration.ofMillis(100)).forEach(record -> out.append(format(record)));
                System.out.print(out);
                System.out.flush();
            }
        }
    }

    private static String format(ConsumerRecord<String, String> r) {
        StringJoiner headers = new StringJoiner(",");
        r.headers().forEach(h -> headers.add(h.key() + "=" + new String(h.value(), UTF_8)));
        String key = r.key() == null ? "" : r.key();
        return r.partition() + "\t" + r.offset() + "\t" + r.timestamp() + "\t" + key + "\t" + headers + "\t" + r.value() + "\n";
    }
}
