package compat

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestConsolePausesAndPromotesAMirror(t *testing.T) {
	consoleTest(t)
	source, server := private(t, "oncelog"), private(t, "oncelog")
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("mirrors")
	b.sees("No mirrors")
	for _, topic := range []string{"app.log", "app-log", "clash", "doomed"} {
		source.cli(nil, "topic", "create", topic, "--partitions", "2")
		source.fillPartitions(topic, 2, 10)
	}
	server.cli(nil, "topic", "create", "clash")
	server.cli(nil, "mirror", "create", "east", "--from", source.bootstrap())
	b.sees("east conflict clash: ", "4 unknown unknown unknown")
	b.inspect("mirrors")
	b.press("east")
	b.sees("app-log caught up 0", "app.log caught up 0", "doomed caught up 0", "clash conflict")
	source.cli(nil, "topic", "delete", "doomed")
	b.sees("doomed stopped", "the copy is kept")
	b.inspect("mirror")

	b.press("Promote app.log")
	b.sees("Stop the source's producers and consumers first")
	b.press("Promote")
	b.sees("Promoted app.log.", "app.log promoted", "app-log caught up")
	must(t, server.client().ProduceSync(server.ctx(), &kgo.Record{Topic: "app.log"}).FirstErr())

	b.press("Pause")
	b.press("Pause mirror")
	source.fillPartitions("app-log", 2, 5)
	b.sees("State paused Lag unknown Time left unknown")
	b.press("Resume")
	b.press("Resume mirror")
	b.sees("app-log caught up 0")
	eventually(t, func() error { return need(sum(server.ends("app-log")) == 30, "the copy has not gone on") })

	// A topic joins the mirror while the question is open.
	b.press("Promote all")
	b.sees("This opens 2 topics for writing, and ends the mirror. app-log, doomed", "with no copy here: clash", "can only be forced")
	b.inspect("promote")
	source.cli(nil, "topic", "create", "late")
	b.sees("late caught up")
	source.nodes.Kill()
	b.sees("The source cannot be followed", "Lag unknown")
	b.fill("Force", " ")
	b.press("Promote")
	b.sees("so nothing was done", "app-log, doomed, late")
	b.fill("Force", " ")
	b.press("Promote")
	b.sees("State promoted", "Warning: the source was not asked")
	b.lacks("Promote all", "Pause")
	b.inspect("promoted")
	must(t, server.client().ProduceSync(server.ctx(), &kgo.Record{Topic: "late"}).FirstErr())
}

func TestConsoleShowsAMirrorCatchingUp(t *testing.T) {
	consoleTest(t)
	source, server := shared(t), private(t, "oncelog")
	topic := source.topic(1)
	producer := source.client(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(32<<10))
	records := make([]*kgo.Record, 2000)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Value: make([]byte, 20<<10)}
	}
	must(t, producer.ProduceSync(source.ctx(), records...).FirstErr())
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("mirrors/slow")
	b.sees("Not found")
	server.cli(nil, "mirror", "create", "slow", "--from", source.bootstrap(), "--topics", topic, "--throttle", "256KiB")
	b.sees("State copying", "Time left about", "256 KiB/s", "Partitions that are behind", "2,000")
	b.inspect("mirror-copying")
	server.cli(nil, "mirror", "pause", "slow")
	b.sees("State paused Lag at least", "Time left unknown")
}
