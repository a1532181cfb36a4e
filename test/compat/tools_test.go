package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog/test/compat/driver"
)

func TestTools(t *testing.T) {
	t.Parallel()
	k := shared(t).toolbox()
	k.run("topics", topicsTool)
	k.run("configs", configsTool)
	k.run("offsets", offsetTools)
	k.run("cluster", clusterTools)
	k.run("features", featuresTool)
	k.run("console", consoleTools)
	k.run("consumer-groups", consumerGroupsTool)
	k.run("share-groups", shareGroupsTool)
	k.run("cursor", cursorInGroupsTool)
	k.run("transactions", transactionsTool)
	k.run("dump-log", dumpLogTool)
}

func topicsTool(k toolbox) {
	topic := k.name()
	k.tool("topics", "--create --topic %s --partitions 2 --replication-factor 1 --config segment.ms=60000", topic).prints("Created topic")
	k.awaitTopic(topic, 2)
	k.tool("topics", "--create --topic %s", topic).complains("already exists")
	k.tool("topics", "--list").prints("^" + topic + "$")
	k.tool("topics", "--alter --topic %s --partitions 3", topic).prints()
	k.awaitTopic(topic, 3)
	k.tool("topics", "--describe --topic %s", topic).
		prints("PartitionCount: 3 ReplicationFactor: 1 Configs: .*segment.ms=60000", `Partition: 2 Leader: \d Replicas: \d Isr: \d`)
	k.tool("topics", "--delete --topic %s", topic).prints()
	eventually(k.t, func() error {
		return need(!strings.Contains(k.tool("topics", "--list").prints().Stdout, topic+"\n"), "%s is still listed", topic)
	})
}

func configsTool(k toolbox) {
	topic := k.topic(1)
	entity := "--entity-type topics --entity-name " + topic
	describes := func(patterns ...string) {
		eventually(k.t, func() error { return k.tool("configs", "%s --describe", entity).lacks(patterns...) })
	}
	k.tool("configs", "%s --alter --add-config retention.ms=86400000,cleanup.policy=[compact,delete]", entity).prints("Completed")
	describes("retention.ms=86400000 ", "cleanup.policy=compact,delete ")
	k.tool("configs", "%s --alter --delete-config cleanup.policy", entity).prints("Completed")
	describes("are: retention.ms=86400000 ")
	k.tool("configs", "%s --describe --all", entity).prints("cleanup.policy=delete ", "segment.bytes=1073741824 ")
	k.tool("configs", "%s --alter --add-config retension.ms=1", entity).complains("retension.ms")
	k.tool("configs", "--entity-type brokers --entity-name 1 --describe --all").prints("num.partitions=1 ")
	if k.kind != "kafka" {
		k.tool("configs", "%s --alter --add-config dedup.window.ms=60000", entity).prints("Completed")
		describes("dedup.window.ms=60000 ")
	}
}

func offsetTools(k toolbox) {
	topic, began := k.topic(1), time.Now()
	cl := k.client(kgo.DefaultProduceTopic(topic))
	for i := range 10 {
		must(k.t, cl.ProduceSync(k.ctx(), &kgo.Record{Timestamp: began.Add(time.Duration(i) * time.Second)}).FirstErr())
	}
	offsetAt := func(when any, want int) {
		k.t.Helper()
		k.tool("get-offsets", "--topic %s --time %v", topic, when).prints(fmt.Sprintf("^%s:0:%d$", topic, want))
	}
	offsetAt("latest", 10)
	offsetAt("max-timestamp", 9)
	offsetAt(began.UnixMilli()+6500, 7)
	plan := k.file(`{"version": 1, "partitions": [{"topic": %q, "partition": 0, "offset": 4}]}`, topic)
	k.tool("delete-records", "--offset-json-file %s", plan).prints("low_watermark: 4")
	offsetAt("earliest", 4)
}

func clusterTools(k toolbox) {
	topic := k.topic(1)
	k.write(topic, makeEvents("e", 10))
	k.tool("broker-api-versions", "").prints(`Produce\(0\): 0 to`, `Fetch\(1\): 4 to`)
	k.tool("cluster", "cluster-id --bootstrap-server %s", k.bootstrap()).prints(`Cluster ID: \S+`)
	k.tool("log-dirs", "--describe --topic-list %s", topic).prints(`"partition":"` + topic + `-0","size":[1-9]`)
	k.tool("metadata-quorum", "describe --status").prints(`^LeaderId: [1-3]$`, `^HighWatermark: [1-9]`, `^CurrentVoters: \[\{"id": 1`)
}

func featuresTool(k toolbox) {
	k.tool("features", "describe").prints("Feature: transaction.version SupportedMinVersion: 0 SupportedMaxVersion: 2 FinalizedVersionLevel: 2")
	k.tool("features", "upgrade --feature transaction.version=2").prints("transaction.version was upgraded to 2")
	k.tool("features", "upgrade --feature transaction.version=9").complains("Could not upgrade")
	if k.kind != "kafka" {
		k.tool("features", "downgrade --feature transaction.version=1").complains("never fall")
	}
}

func consoleTools(k toolbox) {
	topic := k.topic(1)
	k.toolWithInput("a:one\nb:two\nc:three\n", "console-producer", "--topic %s --reader-property parse.key=true --reader-property key.separator=:", topic).prints()
	k.tool("console-consumer", "--topic %s --from-beginning --max-messages 3 --formatter-property print.key=true", topic).prints(`\Aa one b two c three \z`)
	k.tool("console-consumer", "--topic %s --partition 0 --offset 2 --max-messages 1", topic).prints(`\Athree \z`)
}

func consumerGroupsTool(k toolbox) {
	topic, group := k.topic(1), k.name()
	k.write(topic, makeEvents("e", 100))
	m := k.join(clientNamed("franz-go"), topic, group)
	k.awaitNoLag(group, topic)
	k.tool("consumer-groups", "--list").prints("^" + group + "$")
	k.tool("consumer-groups", "--describe --group %s", group).prints(topic + ` 0 100 100 0 \S+ /127.0.0.1 franz-go`)
	k.tool("consumer-groups", "--describe --group %s --state", group).prints("cooperative-sticky Stable 1")
	k.tool("consumer-groups", "--describe --group %s --members", group).prints("franz-go 1")
	k.tool("consumer-groups", "--delete --group %s", group).complains("GroupNotEmpty")
	m.stop()
	k.awaitMembers(group, 0)

	for _, reset := range []struct {
		how  string
		want int
	}{{"--to-earliest", 0}, {"--shift-by 30", 30}, {"--to-offset 75", 75}} {
		k.tool("consumer-groups", "--reset-offsets --group %s --topic %s %s --execute", group, topic, reset.how).prints()
		k.tool("consumer-groups", "--describe --group %s", group).prints(fmt.Sprintf("%s 0 %d 100 %d ", topic, reset.want, 100-reset.want))
	}
	k.tool("console-consumer", "--topic %s --group %s --max-messages 1", topic, group).prints(`\Ae-75 `)
	k.tool("consumer-groups", "--delete-offsets --group %s --topic %s", group, topic).prints("Successful")
	k.tool("consumer-groups", "--delete --group %s", group).prints("successful")
	k.tool("consumer-groups", "--list").omits(group)
}

// transact writes events in a transaction of franz-go's, and leaves it open.
func (b *broker) transact(cl *kgo.Client, topic string, events []event) {
	b.t.Helper()
	must(b.t, cl.BeginTransaction())
	for _, e := range events {
		must(b.t, cl.ProduceSync(b.ctx(), e.toFranz(topic)).FirstErr())
	}
}

func transactionsTool(k toolbox) {
	topic, id := k.topic(1), k.name()
	k.write(topic, makeEvents("plain", 2))
	cl := k.client(kgo.TransactionalID(id), kgo.TransactionTimeout(ample))
	k.transact(cl, topic, makeEvents("open", 3))
	producerID, _, err := cl.ProducerID(k.ctx())
	must(k.t, err)

	k.tool("transactions", "list").prints(fmt.Sprintf(`%s \d %d Ongoing`, id, producerID))
	k.tool("transactions", "describe --transactional-id %s", id).prints(fmt.Sprintf(`%s %d \d+ Ongoing 600000 .*%s-0`, id, producerID, topic))
	k.tool("transactions", "describe-producers --topic %s --partition 0", topic).prints(fmt.Sprintf(`^%d \d+ -?\d+ 2 \d+ 2`, producerID))
	k.tool("transactions", "find-hanging --topic %s --max-transaction-timeout 0", topic).omits(topic)
	k.tool("transactions", "forceTerminateTransaction --transactionalId %s", id).prints()
	eventually(k.t, func() error {
		stable := k.offsets(topic, k.admin.ListCommittedOffsets)
		return need(stable[0] == 6, "the stable offset is %d, want 6", stable[0])
	})

	k.transact(k.client(kgo.TransactionalID(k.name()), kgo.TransactionTimeout(ample)), topic, makeEvents("stuck", 1))
	k.tool("transactions", "abort --topic %s --partition 0 --start-offset 6", topic).prints()
	k.write(topic, makeEvents("after", 1))
	k.tool("console-consumer", "--topic %s --from-beginning --isolation-level read_committed --max-messages 3", topic).
		prints(`\Aplain-0 .*\nplain-1 .*\nafter-0 `)
}

// dumpLogTool reads the files of a server that was stopped cleanly.
func dumpLogTool(k toolbox) {
	b := private(k.t, k.kind)
	topic := b.topic(1)
	for _, codec := range allCodecs {
		b.write(topic, makeEvents(codec, 100), kgo.ProducerBatchCompression(driver.FranzCodecs[codec]), kgo.ProducerLinger(time.Second))
	}
	cl := b.client(kgo.TransactionalID(b.name()))
	for _, outcome := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		b.transact(cl, topic, makeEvents(fmt.Sprint("committed-", outcome), 2))
		must(k.t, cl.EndTransaction(b.ctx(), outcome))
	}
	producerID, _, err := cl.ProducerID(b.ctx())
	must(k.t, err)
	eventually(k.t, func() error { return need(b.ends(topic)[0] == 506, "the last marker is not written") })
	must(k.t, b.nodes[0].Stop())

	dirs, err := filepath.Glob(filepath.Join(b.nodes[0].DataDir(), "*", topic+"-0"))
	if err != nil || len(dirs) != 1 {
		k.t.Fatalf("the partition's directory: %v, %v", dirs, err)
	}
	segment := filepath.Join(dirs[0], "00000000000000000000")
	dump := k.tool("dump-log", "--deep-iteration --print-data-log --files %s.log", segment).prints(
		`offset: 0 .* headerKeys: \[id\] key: key-0 payload: none-0 `, "offset: 499 .* payload: zstd-99 ",
		"compresscodec: gzip", "compresscodec: snappy", "compresscodec: lz4", "compresscodec: zstd",
		"offset: 502 .* endTxnMarker: ABORT", "offset: 505 .* endTxnMarker: COMMIT")
	dump.omits("isvalid: false")
	dump.omits("invalid bytes")
	_, err = os.Stat(segment + ".txnindex") // The tool would create it.
	must(k.t, err)
	k.tool("dump-log", "--files %s.txnindex", segment).
		prints(fmt.Sprintf("^version: 0 producerId: %d firstOffset: 500 lastOffset: 502 lastStableOffset: 503$", producerID))
}
