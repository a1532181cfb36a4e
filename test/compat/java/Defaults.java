import java.util.List;
import org.apache.kafka.common.config.ConfigDef;

/** Prints the default of each of Kafka's topic, group and node settings, as KIND NAME=VALUE. */
public class Defaults {
  public static void main(String[] args) {
    print("topic", org.apache.kafka.storage.internals.log.LogConfig.configDefCopy());
    print("group", org.apache.kafka.coordinator.group.GroupConfig.CONFIG_DEF);
    print("node", kafka.server.KafkaConfig.configDef());
  }

  static void print(String kind, ConfigDef settings) {
    settings.defaultValues().forEach((name, value) -> {
      String text = value instanceof List<?> ? ConfigDef.convertToString(value, ConfigDef.Type.LIST) : value == null ? "" : value.toString();
      System.out.println(kind + " " + name + "=" + text);
    });
  }
}
