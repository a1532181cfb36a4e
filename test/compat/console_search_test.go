package compat

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestConsoleSaysWhatBecameOfAnID(t *testing.T) {
	consoleTest(t)
	server := shared(t)
	topic, plain := server.topic(1, "dedup.window.ms=216000000", "dedup.id=json:event"), server.topic(1)
	producer := server.client()
	for _, value := range []string{`{"event":"a"}`, `{"event":"a"}`, `{"event":"b"}`, `{"other":"c"}`} {
		must(t, producer.ProduceSync(server.ctx(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
	for refusing, record := range map[string]map[string]string{topic: {"value": `{"event":""}`}, plain: {"value": "v", "id": "x"}} {
		if status, answer := server.post("/v1/topics/"+refusing+"/records", []any{record}); status == http.StatusOK {
			t.Fatalf("%v was stored: %s", record, answer)
		}
	}
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("topics/" + topic)
	b.press("IDs and refusals")
	b.sees("Window 60 h IDs remembered 2 Duplicates since start 1 Stored without an ID 1", "no ID in json:event", "id_empty")
	b.lacks("no_window")
	b.fill("IDs, one a line", "a\nc\nb ")
	b.press("Look up")
	b.sees("1 seen", "2 not remembered", "a seenStored at 20", "Without the space it is seen")
	b.inspect("topic-ids")
	b.press("Find them")
	b.lists(recordValues, `{"other":"c"}`)

	b.goTo("topics/" + plain + "/ids")
	b.sees("does not deduplicate", "no_window")
	b.lacks("Look up")
}

func TestConsoleSearchesValuesAndLinksToARecord(t *testing.T) {
	consoleTest(t)
	server := private(t, "oncelog")
	server.cli(nil, "topic", "create", "orders", "--partitions", "1")
	records := make([]*kgo.Record, 1000)
	for i := range records {
		records[i] = &kgo.Record{Topic: "orders", Value: fmt.Appendf(nil, `{"n":%d,"city":%q}`, i, []string{"Malmö", "Oslo", "Turku", "Riga"}[i%4])}
	}
	must(t, server.client().ProduceSync(server.ctx(), records...).FirstErr())
	address := func(b *browser) string {
		return strings.TrimPrefix(evaluate[string](b, `() => location.hash`), "#/")
	}
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("topics/orders/records")
	b.fill("From", "earliest")
	b.fill("Value contains", "Malmö\r")
	b.sees(`{"n":196,`, "Show 50 more")
	b.lacks("Oslo")
	b.inspect("search")
	server.nodes[0].Signal(syscall.SIGSTOP) // So that the search is caught on its way.
	b.press("Show 50 more")
	b.sees("Searched 200 of 1,000 offsets")
	b.photograph("searching")
	b.press("Stop")
	server.nodes[0].Signal(syscall.SIGCONT)
	b.sees("Stopped after 200 of 1,000 offsets", `{"n":196,`)

	b.fill("Value contains", "malmö\r")
	b.sees("No record matches")
	b.fill("From", "\b")
	b.fill("Value contains", `"n":77,`+"\r")
	b.lists(recordValues, `{"n":77,"city":"Oslo"}`)
	b.visit(address(b))
	b.lists(recordValues, `{"n":77,"city":"Oslo"}`)

	b.press("0:77")
	b.press("Record 0:77")
	b.sees("Show the records from there on")
	link := address(b)
	b.visit(link)
	b.sees(`"n": 77,`)
	b.lists(recordValues, `{"n":77,"city":"Oslo"}`)
	b.inspect("one-record")
	for page, text := range map[string]string{"0/1000": "No committed record is at 0:1000", "0/5000": "past the end", "7/0": "partition 7", "0/x": "such as /0/120"} {
		b.goTo("topics/orders/records/" + page)
		b.sees(text)
		b.lists(recordValues)
	}

	// A link never shows a neighbour in place of its record.
	server.cli(nil, "topic", "truncate", "orders", "--before", "100")
	b.goTo(link)
	b.lists(".problem strong", "That did not work")
	b.sees("100")
	server.cli(nil, "topic", "delete", "orders")
	server.cli(nil, "topic", "create", "orders", "--partitions", "1")
	must(t, server.client().ProduceSync(server.ctx(), &kgo.Record{Topic: "orders"}).FirstErr())
	server.fillPartitions("orders", 1, 100)
	b.goTo(link)
	b.sees("its offsets mean nothing in a later topic")
	b.lists(recordValues)
}
