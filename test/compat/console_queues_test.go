package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	trapText   = `<img src=x onerror="document.title='run'">`
	deadPlaces = ".card:has(td.excerpt) td:first-child"
)

// post sends JSON to the HTTP port, and returns the answer's status and body.
func (b *broker) post(path string, body any) (int, []byte) {
	b.t.Helper()
	req, err := http.NewRequestWithContext(b.ctx(), http.MethodPost, b.nodes[0].URL()+path, strings.NewReader(toJSON(b.t, body)))
	must(b.t, err)
	req.Header.Set("Content-Type", "application/json")
	res, err := http.DefaultClient.Do(req)
	must(b.t, err)
	defer res.Body.Close()
	answer, err := io.ReadAll(res.Body)
	must(b.t, err)
	return res.StatusCode, answer
}

// lease takes n jobs for five minutes, and returns their receipts.
func (b *broker) lease(queue, topic string, n int) (receipts []string) {
	b.t.Helper()
	eventually(b.t, func() error {
		status, answer := b.post("/v1/queues/"+queue+"/receive", map[string]any{"topic": topic, "max": n - len(receipts), "lease": "5m"})
		if status != http.StatusOK {
			return fmt.Errorf("status %d: %s", status, answer)
		}
		for line := range bytes.Lines(answer) {
			var job struct{ Receipt string }
			must(b.t, json.Unmarshal(line, &job))
			receipts = append(receipts, job.Receipt)
		}
		return need(len(receipts) == n, "%d of %d jobs were given", len(receipts), n)
	})
	return receipts
}

func (b *broker) reject(queue, reason string, receipts ...string) {
	b.t.Helper()
	if status, answer := b.post("/v1/queues/"+queue+"/settle", map[string]any{"reject": receipts, "reason": reason}); status != http.StatusOK {
		b.t.Fatalf("status %d: %s", status, answer)
	}
}

// goTo moves to a page without loading the console again.
func (b *browser) goTo(page string) {
	b.t.Helper()
	evaluate[bool](b, `(page) => (history.pushState(null, "", "#/" + page), dispatchEvent(new HashChangeEvent("hashchange")))`, page)
}

// inspectEnd is inspect for the lower part of a long page.
func (b *browser) inspectEnd(name string) {
	b.t.Helper()
	evaluate[bool](b, `() => !scrollTo(0, document.body.scrollHeight)`)
	b.inspect(name + "-end")
}

// tookNoMarkup fails if a page has made an element of trapText.
func (b *browser) tookNoMarkup() {
	b.t.Helper()
	if evaluate[bool](b, `() => document.title === "run" || !!document.querySelector("img[src=x]")`) {
		b.t.Fatal("a user's text was taken for markup")
	}
}

func TestConsoleRetriesAndDiscardsDeadRecords(t *testing.T) {
	consoleTest(t)
	server := private(t, "oncelog")
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("queues")
	b.sees("No queues yet")

	server.cli(nil, "topic", "create", "payments", "--partitions", "1")
	var records []*kgo.Record
	for _, value := range []string{`{"to":"zoë@example.com"}`, trapText, "\xff\x00", strings.Repeat("é", 5000), "4", "5", "6"} {
		records = append(records, &kgo.Record{Topic: "payments", Value: []byte(value)})
	}
	must(t, server.client().ProduceSync(server.ctx(), records...).FirstErr())
	server.cli(nil, "queue", "alter", "mail", "--set", "share.partition.max.record.locks=100")
	receipts := server.lease("mail", "payments", 6)
	server.reject("mail", "no such address: "+trapText, receipts[:4]...)
	server.fillPartitions("payments", 1, 98)
	server.lease("mail", "payments", 98)
	b.sees("mail payments paused 1 100 0 4")
	b.inspect("queues")
	b.press("mail")
	b.sees("Waiting 1 In flight 100 Retrying 0 Dead 4", "with 100 records in flight", "zoë@example.com", "no such address: "+trapText, "ff 00", "ééé")
	b.lacks("Oldest job –")
	b.tookNoMarkup()
	b.inspect("queue")
	b.inspectEnd("queue")

	b.press("Retry 0:0")
	b.press("Retry")
	b.sees("Retried 1 record.", "Waiting 2 In flight 100 Retrying 0 Dead 3")

	// One dies and one is retried elsewhere while the question is open.
	b.press("Discard these 3")
	b.sees("0:1, 0:2, 0:3.")
	b.inspect("discard")
	server.reject("mail", "late", receipts[4])
	server.cli(nil, "queue", "retry", "mail", "--topic", "payments", "--partition", "0", "--offset", "3")
	b.press("Discard")
	b.sees("Discarded 2 records. 1 was no longer dead.")
	b.lists(deadPlaces, "0:4")
	b.lacks("paused")
	b.press("0:4")
	b.lists(".opened .value", "4")

	// The same offset in a later topic is another record.
	b.goTo("queues/mail")
	b.press("Discard 0:4")
	server.cli(nil, "topic", "delete", "payments")
	server.cli(nil, "topic", "create", "payments", "--partitions", "2")
	server.fillPartitions("payments", 2, 30)
	server.reject("mail", "again", server.lease("mail", "payments", 60)...)
	b.press("Discard")
	b.sees("has been deleted")
	b.press("Cancel")
	b.sees("Dead 60", "50 of 60 are on this page")
	b.press("Next page")
	b.sees("10 of 60 are on this page", "1:29")
	b.press("First page")
	b.press("Retry all 60")
	b.press("Retry all")
	b.sees("Retried 60 records.", "Waiting 60", "None in payments")

	server.cli(nil, "queue", "delete", "mail")
	b.sees("Not found")
	b.lacks("Waiting 60")
}
