package compat

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The way back in docs/moving.md works with the properties that it prints.
func TestMirrorMakerTakesTheWayBack(t *testing.T) {
	connectOnly(t)
	page, err := os.ReadFile("../../docs/moving.md")
	must(t, err)
	printed := regexp.MustCompile("(?s)```properties\n(.*?)```").FindSubmatch(page)
	must(t, need(printed != nil, "the page has no properties"))

	ours, kafka := private(t, brokerKinds[0]), private(t, "kafka")
	topic, writer := ours.topic(2, "retention.ms=360000000"), ours.client(kgo.TransactionalID("writer"))
	committed := makeEvents("committed", 500)
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		events := committed
		if end == kgo.TryAbort {
			events = makeEvents("aborted", 100)
		}
		must(t, writer.BeginTransaction())
		must(t, writer.ProduceSync(ours.ctx(), toFranz(topic, events)...).FirstErr())
		must(t, writer.EndTransaction(ours.ctx(), end))
	}

	properties := strings.NewReplacer("log-1:9092", ours.bootstrap(), "kafka-1:9092", kafka.bootstrap()).Replace(string(printed[1]))
	for _, prefix := range []string{"", "checkpoints.topic.", "heartbeats.topic.", "offset-syncs.topic.", "config.storage.", "offset.storage.", "status.storage."} {
		properties += prefix + "replication.factor=-1\n" // This Kafka has one broker.
	}
	maker := startConnect(t, "mirror.MirrorMaker", properties+"plugin.discovery=service_load\n")
	maker.await(func() error {
		ends, err := kafka.admin.ListEndOffsets(kafka.ctx(), topic)
		return need(err == nil && ends[topic][0].Offset+ends[topic][1].Offset >= int64(len(committed)), "Kafka has %v, %v", ends, err)
	})
	expectOnce(t, fromFranz(kafka.scan(topic)), committed)
}
