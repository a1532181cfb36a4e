package compat

import (
	"testing"
	"time"

	oncelogclient "github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/test/compat/driver"
)

// cursorInGroupsTool shows that a cursor is a consumer group to Kafka's tools.
func cursorInGroupsTool(k toolbox) {
	oncelogOnly(k.t)
	name, cursorName, ctx := k.topic(1), k.name(), k.ctx()
	k.write(name, makeEvents("e", 100))
	remote, err := oncelogclient.Dial(k.nodes[0].URL())
	must(k.t, err)
	defer remote.Close()
	topic, err := remote.Topic(ctx, name)
	must(k.t, err)
	cursor, err := topic.Partition(0).Cursor(ctx, cursorName)
	must(k.t, err)
	must(k.t, cursor.MarkDelete(ctx, 29))

	k.tool("consumer-groups", "--list").prints("^" + cursorName + "$")
	k.tool("consumer-groups", "--describe --group %s", cursorName).prints(name + " 0 30 100 70 ")
	k.tool("consumer-groups", "--reset-offsets --group %s --topic %s --to-offset 99 --execute", cursorName, name).prints()
	if got, want := k.cli(nil, "consume", name, "--cursor", cursorName), makeEvents("e", 100)[99].value+"\n"; got != want {
		k.t.Errorf("after the reset, the cursor reads %q, want %q", got, want)
	}
}

// Retention waits for a Kafka group that has stopped, and frees what it then reads.
func TestRetentionWaitsForGroup(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	b := shared(t)
	group := b.name()
	topic := b.topic(2, "retention.ms=1000", "retention.cursors=wait", "retention.cursors.names="+group)
	unguarded := b.topic(1, "retention.ms=1000")
	events := makeEvents("e", 5000)
	b.write(topic, events)
	b.write(unguarded, events)
	b.awaitEmpty(unguarded)
	time.Sleep(2 * time.Second)

	m := b.start(clientNamed("confluent-kafka"), driver.Job{Op: driver.Join, Topic: topic, Group: group})
	m.awaitLines(len(events))
	expectOnce(t, m.records(), events)
	b.awaitEmpty(topic)
}
