import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;
import sun.misc.Signal;

/**
 * A member of a share group, until SIGTERM. Its arguments are the brokers, the topic, the group and the acquire mode.
 * It releases some records at their first delivery, renews some once, and prints each value that it accepts.
 */
public final class ShareWorker {
    private static volatile boolean stopped;
    private static final Set<String> renewed = new HashSet<>();

    public static void main(String[] args) {
        Signal.handle(new Signal("TERM"), signal -> stopped = true);
        Properties config = new Properties();
        config.put("bootstrap.servers", args[0]);
        config.put("group.id", args[2]);
        config.put("share.acknowledgement.mode", "explicit");
        config.put("share.acquire.mode", args[3]);
        config.put("max.poll.records", 50);
        try (var consumer = new KafkaShareConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[1]));
            for (int round = 0; !stopped; round++) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    consumer.acknowledge(record, work(record));
                }
                if (round % 2 == 0) { // Otherwise the acknowledgements go with the next fetch.
                    consumer.commitSync();
                }
            }
        }
    }

    private static AcknowledgeType work(ConsumerRecord<String, String> record) {
        if (record.offset() % 17 == 0 && record.deliveryCount().orElseThrow() == 1) {
            return AcknowledgeType.RELEASE;
        }
        if (record.offset() % 31 == 1 && renewed.add(record.value())) {
            return AcknowledgeType.RENEW;
        }
        System.out.println(record.value());
        return AcknowledgeType.ACCEPT;
    }
}
