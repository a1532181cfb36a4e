package compat

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"
)

const recordValues = ".record summary > :last-child"

func TestConsoleShowsAllOfARecord(t *testing.T) {
	consoleTest(t)
	server := shared(t)
	topic := server.topic(1)
	binary, long := append(bytes.Repeat([]byte{0xff}, 197), "end"...), strings.Repeat("x", 5997)+"end"
	huge := bytes.Repeat([]byte{0xfe, 1}, 3000)
	headers := []kgo.RecordHeader{{Key: "binary", Value: binary}, {Key: "spaced ", Value: []byte("a   b\nc")}, {Key: "long", Value: []byte(long)}, {Key: "huge", Value: huge}}
	for len(headers) < 150 {
		headers = append(headers, kgo.RecordHeader{Key: fmt.Sprint("h", len(headers)+1), Value: []byte("v")})
	}
	must(t, server.client().ProduceSync(server.ctx(), &kgo.Record{Topic: topic, Value: []byte("v"), Headers: headers}).FirstErr())
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("topics/" + topic + "/records")
	b.press("0:0")
	b.sees("150 headers", "h150 v", "0000c0 ff ff ff ff ff 65 6e 64", long, `spaced␣ a␣␣␣b\nc`, "The first 4,096 of 6,000 bytes are shown")
	b.inspect("record")

	dir := t.TempDir()
	_, err := chromedp.CallBrowser(b.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{
		Behavior: "allow", DownloadPath: dir, BrowserContextID: chromedp.FromContext(b.ctx).BrowserContextID,
	})
	must(t, err)
	b.press("Download all")
	eventually(t, func() error {
		saved, err := os.ReadFile(filepath.Join(dir, "0-0.header-3"))
		return need(bytes.Equal(saved, huge), "%d bytes were saved: %v", len(saved), err)
	})
}

func TestConsoleWorksBesideSixSearchesAndTails(t *testing.T) {
	consoleTest(t)
	server := shared(t)
	topic := server.topic(1)
	records := make([]*kgo.Record, 8000) // More than a socket's buffers hold.
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Value: fmt.Appendf(nil, "n%d.%4000s", i, "")}
	}
	must(t, server.client().ProduceSync(server.ctx(), records...).FirstErr())
	b := openBrowser(t, server.nodes[0].URL())
	tabs := make([]*browser, 6)
	for i := range tabs {
		tabs[i] = b.another(b.url)
		tabs[i].visit("topics/" + topic + "/records?from=-1h")
		tabs[i].sees("Show 50 more")
	}
	b.visit("topics")
	b.sees(topic)
	tabs[0].press("Show 50 more")
	tabs[0].sees("n50.", "n99.")
	for _, tab := range tabs {
		tab.press("Tail live")
		tab.sees("Waiting for records")
	}
	b.press(topic)
	b.press("Send a record")
	b.fill("Value", "fresh")
	b.press("Send")
	for _, tab := range tabs {
		tab.sees("fresh")
	}
}

func TestConsoleSharesASearchAndTakesWhatItShows(t *testing.T) {
	consoleTest(t)
	server := shared(t)
	topic := server.topic(2)
	var records []*kgo.Record
	for i := range 10 {
		at := time.Now().Add(-time.Duration(95-10*i) * time.Minute)
		records = append(records, &kgo.Record{Topic: topic, Partition: int32(i % 2), Timestamp: at, Value: fmt.Append(nil, i)})
	}
	must(t, server.client(kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(server.ctx(), records...).FirstErr())
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("topics/" + topic + "/records")
	b.fill("From", "-34m\r")
	b.lists(recordValues, "7", "8", "9")
	_, address, _ := strings.Cut(evaluate[string](b, `() => decodeURIComponent(location.hash)`), "#/")
	_, from, _ := strings.Cut(address, "from=")
	if at, err := time.Parse(time.RFC3339, from); err != nil || at.Before(records[6].Timestamp) || at.After(records[7].Timestamp) {
		t.Fatalf("the address is %s, which does not fix the time", address)
	}
	b.visit(address)
	b.lists(recordValues, "7", "8", "9")

	shownTime, shownOffset := b.all(".record time")[1], b.all(".record summary > :first-child")[0]
	b.fill("From", shownTime+"\r")
	b.lists(recordValues, "8", "9")
	b.fill("From", shownOffset+"\r")
	b.lists(recordValues, "7", "9")

	server.fillPartitions(topic, 2, 1100)
	b.fill("From", "1,070\r")
	b.press("Show 50 more")
	b.sees("That is the end")
	if got := b.all(recordValues); len(got) != 70 || len(slices.Compact(slices.Sorted(slices.Values(got)))) != 70 {
		t.Errorf("two pages from offset 1,070 have %q", got)
	}
}
