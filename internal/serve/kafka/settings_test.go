package kafka

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/partition"
)

func (c *rawConn) brokerSetting(name string) string {
	c.t.Helper()
	return orEmpty(ask(c, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1", ConfigNames: []string{name}},
	}}).Resources[0].Configs[0].Value)
}

// setBroker unsets the setting if value is empty.
func (c *rawConn) setBroker(name, value string) {
	c.t.Helper()
	change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value}
	if value == "" {
		change.Op = kmsg.IncrementalAlterConfigOpDelete
	}
	expectCode(c.t, "set "+name, ask(c, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{change}},
	}}).Resources[0].ErrorCode, nil)
}

func TestABrokerDescribesWhatIsInEffect(t *testing.T) {
	s := startServer(t, inMemory, func(o *testOptions) { o.broker.MaxDiskBytes, o.settings["broker.rack"] = 256<<20, "east" })
	c := s.dial()
	expect(t, "the rack in Metadata", orEmpty(ask(c, metadataRequest(1)).Brokers[0].Rack), "east")
	for name, want := range map[string]string{
		"journal.max.bytes": "33554432", "default.replication.factor": "1", "offsets.topic.replication.factor": "1",
		"broker.rack": "east", "log.dirs": "data", "node.id": "1", "listeners": "PLAINTEXT://" + s.addr, "advertised.listeners": "PLAINTEXT://" + s.addr,
	} {
		expect(t, name, c.brokerSetting(name), want)
	}
}

func TestConnectionLimitsChangeWhileRunning(t *testing.T) {
	s := startServer(t, inMemory)
	for _, name := range []string{"max.connections", "max.connections.per.ip"} {
		c := s.dial()
		c.setBroker(name, "1")
		s.dial().expectClosed()
		s.restart()
		c = s.dial()
		expect(t, name+" after a restart", c.brokerSetting(name), "1")
		s.dial().expectClosed()
		c.setBroker(name, "")
		ask(s.dial(), metadataRequest(1))
	}
}

func TestTheCleanersBackoffChangesWhileRunning(t *testing.T) {
	s := startServer(t, inMemory, func(o *testOptions) { o.settings["log.cleaner.backoff.ms"] = "24h" })
	s.topic("a", 1, "cleanup.policy", "compact", "max.compaction.lag.ms", "1")
	c := s.dial()
	for range 2 {
		expectCode(t, "produce", c.produce("a", 0, testBatch{values: []string{"x"}, edit: keyed}.encode()).ErrorCode, nil)
	}
	c.setBroker("log.cleaner.backoff.ms", "1")
	eventually(t, "a record is compacted away", func() bool { return s.node.CleanerStats().RecordsRemoved == 1 })
}

// keyed gives a batch's only record a key.
func keyed(b *kmsg.RecordBatch) {
	r := kmsg.Record{Key: []byte("k"), Value: []byte("x")}
	r.Length = int32(len(r.AppendTo(nil)) - 1)
	b.Records = r.AppendTo(nil)
}

func TestARecordOfNearly100MiB(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves 400 MiB")
	}
	s := startServer(t)
	topic, c := s.topic("a", 1, "max.message.bytes", "104857600"), s.dial()
	s.topic("usual", 1)
	value := strings.Repeat("x", 104857600-1000)
	encoder := need(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest)))
	defer encoder.Close()
	batches := [][]byte{batchOf(value), testBatch{values: []string{value}, attributes: 4, edit: func(b *kmsg.RecordBatch) {
		b.Records = encoder.EncodeAll(b.Records, nil)
	}}.encode()}
	expectCode(t, "compressed, to another topic", c.produce("usual", 0, batches[1]).ErrorCode, kerr.MessageTooLarge)
	for _, b := range batches {
		expectCode(t, "produce", c.produce("a", 0, b).ErrorCode, nil)
	}
	s.restart()
	c = s.dial()
	for offset, b := range batches {
		const recordsAt = 61
		got := c.fetch(fetchRequest(topic, int64(offset))).RecordBatches
		expect(t, "the same records", len(got) == len(b) && bytes.Equal(got[recordsAt:], b[recordsAt:]), true)
	}
	ask(c, &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: "a", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}},
	}})
	expect(t, "a look-up inside the compressed one", c.offset("a", 0).Offset, 1)
}

func TestRecordErrors(t *testing.T) {
	s := startServer(t, inMemory)
	s.topic("a", 2, "cleanup.policy", "compact")
	c := s.dial()
	req := produceRequest("a", 0, batchOf("x", "y"))
	many := kmsg.ProduceRequestTopicPartition{Partition: 1, Records: batchOf(slices.Repeat([]string{"x"}, partition.BadRecordsMax+1)...)}
	req.Topics[0].Partitions = append(req.Topics[0].Partitions, many)
	for _, req.Version = range []int16{8, 9} {
		got := ask(c, req).Topics[0].Partitions
		expectCode(t, "no keys", got[0].ErrorCode, kerr.InvalidRecord)
		expect(t, "records named", []int{len(got[0].ErrorRecords), len(got[1].ErrorRecords)}, []int{2, replyBadRecordsMax - 2})
		second := got[0].ErrorRecords[1]
		expect(t, "the second", second.RelativeOffset, 1)
		expect(t, "its reason", *second.ErrorMessage, `record 1: topic "a" is compacted, so each record needs a key`)
	}

	s.topic("ids", 1, "dedup.window.ms", "1000", "dedup.id", "json:id", "dedup.missing", "refuse")
	var named []int32
	for _, r := range c.produce("ids", 0, batchOf(`{"id":1}`, `{}`, `{"id":2}`, `{}`)).ErrorRecords {
		named = append(named, r.RelativeOffset)
	}
	expect(t, "those without an ID", named, []int32{1, 3})
}
