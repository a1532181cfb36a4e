package compat

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// inspect checks that a page fits a narrow screen, and photographs it there and in both themes.
func (b *browser) inspect(name string) {
	b.t.Helper()
	b.prefer("dark")
	b.photograph(name + "-dark")
	b.prefer("light")
	b.photograph(name + "-light")
	b.resize(390, 800)
	if over := evaluate[int](b, `() => document.documentElement.scrollWidth - innerWidth`); over > 0 {
		b.t.Errorf("%s is %d pixels too wide for a phone", name, over)
	}
	b.photograph(name + "-narrow")
	b.resize(1280, 800)
}

func TestConsoleFromAnEmptyServer(t *testing.T) {
	consoleTest(t)
	server := private(t, brokerKinds[0])
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("")
	b.sees("No topics yet", "Nothing is reading yet")
	b.inspect("empty")

	b.press("Create topic")
	b.fill("Name", "no spaces")
	b.press("Create")
	b.sees("only ASCII letters")
	b.inspect("create")
	b.fill("Name", "notes")
	b.press("Create")
	b.sees("This topic has no records")

	b.press("Tail live")
	b.sees("Waiting for records")
	const markup = `<script>document.title="run"</script><img src=x onerror="document.title='run'">`
	b.press("Send a record")
	b.fill("Value", markup)
	b.fill("Key", "<b>k</b>")
	b.press("Send")
	b.sees("at offset 0", markup, "<b>k</b>")
	// These come from elsewhere, so only the tail can show them.
	const long = `{"n":12345678901234567890123,"tag":"<i>"}`
	must(t, server.client().ProduceSync(server.ctx(),
		&kgo.Record{Topic: "notes", Key: []byte("json"), Value: []byte(long), Headers: []kgo.RecordHeader{{Key: "<u>", Value: []byte("</dd>")}}},
		&kgo.Record{Topic: "notes", Key: []byte("bytes"), Value: []byte("\xff\x00binary")},
		&kgo.Record{Topic: "notes", Key: []byte("gone")}).FirstErr())
	for _, row := range []string{"0:0", "0:1", "0:2"} {
		b.press(row)
	}
	b.sees(`"n": 12345678901234567890123,`, "</dd>", "000000 ff 00 62", "tombstone")
	if evaluate[bool](b, `() => document.title === "run" || !!document.querySelector(".records :is(script, img, b, i, u)")`) {
		t.Fatal("a record was taken for markup")
	}
	b.inspect("tail")
	b.fill("From", "earliest")
	b.fill("Key", "nobody")
	b.press("Show")
	b.sees("No record matches")
	b.fill("From", "yesterday")
	b.press("Show")
	b.sees("is not a position")

	const cursor = "a/b <c>?"
	server.cli(nil, "consume", "notes", "--cursor", cursor)
	b.press("Cursors")
	b.press(cursor)
	b.sees("Lag 0 Unack")
	b.press("Seek")
	b.fill("To", "3")
	b.press("Preview")
	b.sees("repeats 1 offset")
	b.inspect("seek")
	b.press("Move cursor")
	b.sees("Lag 1 Unack")
	if out := server.cli(nil, "consume", "notes", "--cursor", cursor, "--json"); !strings.Contains(out, `"offset":3`) || strings.Count(out, "\n") != 1 {
		t.Errorf("after the seek the cursor gave %s", out)
	}

	server.cli(nil, "topic", "alter", "notes", "--set", "retention.ms=7d")
	b.visit("topics/notes/settings")
	b.sees("1 setting made on this topic")
	b.press("Change")
	b.fill("Value", "7\r")
	b.sees("loses 4 of its 4 records, with a retention of 7ms")
	b.press("Cancel")
	b.sees("604800000")
	b.press("Delete")
	b.press("Cancel")
	b.sees("Server defaults")
	server.cli(nil, "topic", "describe", "notes")
	b.press("Delete")
	b.press("Delete topic")
	b.sees("No topics yet")
	b.visit("topics/notes")
	b.sees("Not found")

	b.visit("topics")
	b.sees("No topics yet")
	server.nodes.Kill()
	b.sees("Disconnected")
	b.inspect("disconnected")
}

func TestConsoleShowsTheDemo(t *testing.T) {
	consoleTest(t)
	server := private(t, "oncelog", func(c testrig.Cluster) {
		n := c[0]
		n.Argv = []string{n.Argv[0], "dev", "--demo", "--data", n.DataDir(), "--kafka", n.Addr, "--http", n.HTTPAddr}
	})
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("")
	b.sees("Duplicates dropped", "demo-orders", "demo-shipping", "holds data back")
	member := server.client(kgo.ConsumerGroup("demo-search"), kgo.ConsumeTopics("demo-stock"), kgo.AutoCommitInterval(time.Second))
	go func() {
		for !member.PollFetches(t.Context()).IsClientClosed() && t.Context().Err() == nil {
		}
	}()
	if os.Getenv("CONSOLE_SHOTS") != "" {
		time.Sleep(67 * time.Second) // The charts fill, and shipping falls behind.
	}
	b.resize(1280, 590)
	b.prefer("light")
	b.photograph("readme")
	b.resize(1280, 800)
	b.inspect("overview")

	producer := server.client(kgo.TransactionalID("demo-stocktake"), kgo.TransactionTimeout(10*time.Minute))
	must(t, producer.BeginTransaction())
	must(t, producer.ProduceSync(server.ctx(), &kgo.Record{Topic: "demo-stock", Key: []byte("kite")}).FirstErr())
	for _, page := range []struct{ name, address, text string }{
		{"timeline", "topics/demo-orders", "demo-shipping holds back"},
		{"timeline-txn", "topics/demo-stock", "a transaction is open"},
		{"topics", "topics", "waits for cursors"},
		{"records", "topics/demo-orders/records", "The newest 50 records"},
		{"settings", "topics/demo-orders/settings", "dedup.window.ms"},
		{"cursors", "cursors", "group of 1"},
		{"cursor", "cursors/demo-shipping", "Seek all"},
		{"group", "cursors/demo-search", "demo-stock-0"},
		{"ids", "ids", "demo-emails"},
		{"nodes", "nodes", "in sync"},
		{"transactions", "transactions", "demo-stocktake"},
	} {
		b.visit(page.address)
		b.sees(page.text)
		b.inspect(page.name)
	}
	b.press("Abort")
	b.press("Abort transaction")
	b.sees("No transaction is open")

	b.visit("topics/demo-orders/records?from=earliest&partition=1")
	b.press("Show 50 more")
	eventually(t, func() error {
		rows := evaluate[int](b, `() => document.querySelectorAll(".record").length`)
		return need(rows == 100, "%d rows are shown", rows)
	})

	server.cli(nil, "ids", "commit", "demo-emails", "--owner", "test", "sent-é")
	b.visit("ids/demo-emails")
	b.fill("IDs", "sent-é\nnever")
	b.press("Look up")
	b.sees("sent-é committed", "never open")
	b.inspect("id-set")

	const background = `() => getComputedStyle(document.body).backgroundColor`
	light := evaluate[string](b, background)
	b.press("Switch between light and dark")
	if b.visit(""); evaluate[string](b, background) == light {
		t.Error("the dark theme did not last")
	}
}
