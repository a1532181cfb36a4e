package compat

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// fillPartitions writes n records to each of a topic's first partitions, with the values PARTITION/NUMBER.
func (b *broker) fillPartitions(topic string, partitions, n int) {
	b.t.Helper()
	var records []*kgo.Record
	for i := range n * partitions {
		records = append(records, &kgo.Record{Topic: topic, Partition: int32(i % partitions), Value: fmt.Appendf(nil, "%d/%d", i%partitions, i/partitions)})
	}
	must(b.t, b.client(kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(b.ctx(), records...).FirstErr())
}

// placeGroup commits an offset in each of a topic's first partitions.
func (b *broker) placeGroup(group, topic string, offsets ...int64) {
	b.t.Helper()
	var all kadm.Offsets
	for i, offset := range offsets {
		all.AddOffset(topic, int32(i), offset, -1)
	}
	must(b.t, b.admin.CommitAllOffsets(b.ctx(), group, all))
}

func (b *broker) wantGroupAt(group, topic string, want ...int64) {
	b.t.Helper()
	fetched, err := b.admin.FetchOffsets(b.ctx(), group)
	must(b.t, err)
	var got []int64
	for i := range len(fetched[topic]) {
		got = append(got, fetched[topic][int32(i)].At)
	}
	if !slices.Equal(got, want) {
		b.t.Fatalf("%s is at %v, want %v", group, got, want)
	}
}

func (b *browser) previewSeek(button, to string) {
	b.t.Helper()
	b.press(button)
	b.fill("To", to+"\r")
	b.sees("Move cursor")
}

// between returns the address of a proxy to a server, whose calls of one method go through intercept.
func between(t *testing.T, server, method string, intercept func(w http.ResponseWriter, forward func(http.ResponseWriter))) string {
	target, err := url.Parse(server)
	must(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, method) {
			intercept(w, func(w http.ResponseWriter) { forward.ServeHTTP(w, r) })
		} else {
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestConsoleSeeksPartitionsThatHaveNoPosition(t *testing.T) {
	consoleTest(t)
	server := shared(t)
	topic, group := server.topic(3), server.name()
	server.fillPartitions(topic, 3, 100)
	server.placeGroup(group, topic, 100, 90)
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("cursors")
	b.fill("Filter", group)
	b.sees("no position in 1 partition 110")
	b.press(group)
	b.sees("Lag 110 ", "Partitions 3", "2 none yet 100 100")
	b.inspect("cursor-unread")
	b.previewSeek("Seek all", "-1h")
	b.sees("0 100 0 repeats 100 offsets", "2 none 0 starts here")
	b.press("Move cursor")
	b.sees("Lag 300 ")
	server.wantGroupAt(group, topic, 0, 0, 0)
}

func TestConsoleSeeksAllOrNothing(t *testing.T) {
	consoleTest(t)
	server := shared(t)
	topic, group := server.topic(3), server.name()
	server.fillPartitions(topic, 3, 10)
	server.placeGroup(group, topic, 9, 9, 9)
	fates := make(chan string)
	b := openBrowser(t, between(t, server.nodes[0].URL(), "ApplySeek", func(w http.ResponseWriter, forward func(http.ResponseWriter)) {
		select {
		case fate := <-fates:
			switch fate {
			case "arrives":
				forward(w)
				return
			case "loses its answer":
				forward(httptest.NewRecorder())
			}
		case <-t.Context().Done():
		}
		w.Header().Set("Content-Length", "2") // The connection breaks after the header, so the browser does not send it again.
	}))
	b.visit("cursors/" + group)
	b.previewSeek("Seek all", "1")
	b.press("Cancel")
	server.wantGroupAt(group, topic, 9, 9, 9)

	for _, c := range []struct {
		fate string
		at   int64
	}{{"is lost", 9}, {"loses its answer", 2}} {
		b.previewSeek("Seek all", "2")
		b.press("Move cursor")
		fates <- c.fate
		b.sees("Either every partition has moved or none has")
		b.inspect("seek-unsure")
		server.wantGroupAt(group, topic, c.at, c.at, c.at)
		b.press("Close")
	}

	b.previewSeek("Seek all", "3")
	b.press("Move cursor")
	b.sees("closing does not take it back")
	b.lacks("Cancel")
	b.press("Close")
	fates <- "arrives"
	b.sees("Moved " + group)
	server.wantGroupAt(group, topic, 3, 3, 3)
}

func TestConsoleSeeksOnlyAsPreviewed(t *testing.T) {
	consoleTest(t)
	server := shared(t)
	topic, group := server.topic(2), server.name()
	server.fillPartitions(topic, 2, 1100)
	server.placeGroup(group, topic, 1, 1)
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("cursors/" + group)
	b.previewSeek("Seek all", "500")
	b.sees("skips 499")
	server.placeGroup(group, topic, 1, 1005)
	b.press("Move cursor")
	b.sees("has moved since the preview", "1 1,005 500 repeats 505 offsets")
	b.inspect("seek-changed")
	server.wantGroupAt(group, topic, 1, 1005)

	server.placeGroup(group, topic, 1, 1010)
	b.fill("Go to these offsets", " ")
	b.press("Move cursor")
	b.sees("Moved " + group)
	server.wantGroupAt(group, topic, 500, 500)

	b.previewSeek("Seek all", "1:1,005")
	b.press("Move cursor")
	b.sees("1 1,005 1,100")
	server.wantGroupAt(group, topic, 500, 1005)
}

// beginWith opens a transaction that has written one record.
func (b *broker) beginWith(producer *kgo.Client, topic string) {
	b.t.Helper()
	must(b.t, producer.BeginTransaction())
	must(b.t, producer.ProduceSync(b.ctx(), &kgo.Record{Topic: topic}).FirstErr())
}

func TestConsoleAbortsOnlyTheTransactionShown(t *testing.T) {
	consoleTest(t)
	server := private(t, brokerKinds[0])
	topic := server.topic(1)
	producer := server.client(kgo.TransactionalID("till"), kgo.TransactionTimeout(10*time.Minute))
	server.beginWith(producer, topic)
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("transactions")
	b.press("Abort")
	must(t, producer.EndTransaction(server.ctx(), kgo.TryCommit))
	server.beginWith(producer, topic)
	b.press("Abort transaction")
	b.sees("has ended and another has begun, so nothing was aborted")
	must(t, producer.EndTransaction(server.ctx(), kgo.TryCommit))
}

func TestConsoleSaysWhyAReaderWaits(t *testing.T) {
	consoleTest(t)
	server := shared(t)
	topic, group, id := server.topic(1), server.name(), server.name()
	server.fillPartitions(topic, 1, 5)
	server.placeGroup(group, topic, 5)
	producer := server.client(kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))
	server.beginWith(producer, topic)
	server.fillPartitions(topic, 1, 20)
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("topics/" + topic)
	b.sees(group + " waiting")
	b.visit("cursors")
	b.sees("21 offsets behind an open transaction 0 + 21 waiting")
	b.press(group)
	b.sees("Lag 0 + 21 waiting", id+" has had one open for")
	b.inspect("cursor-waiting")
	must(t, producer.EndTransaction(server.ctx(), kgo.TryAbort))
	b.sees("Lag 20 ")
}

func TestConsoleCallsAPartitionWithNoLeaderUnknown(t *testing.T) {
	consoleTest(t)
	server := private(t, "cluster")
	_, err := server.admin.CreateTopic(server.ctx(), 1, 1, nil, "lone")
	must(t, err)
	server.awaitTopic("lone", 1)
	server.fillPartitions("lone", 1, 5)
	server.placeGroup("audit", "lone", 1)
	topics, err := server.admin.ListTopics(server.ctx(), "lone")
	must(t, err)
	host := int(topics["lone"].Partitions[0].Replicas[0]) - 1
	b := openBrowser(t, server.nodes[(host+1)%3].URL())
	b.visit("cursors/audit")
	b.sees("Lag 4 ")
	server.nodes[host].Kill()
	// Only a call that does not wait out the server's patience names the partition like this.
	b.sees("Lag unknown", "0 1 unknown unknown unknown", "lone-0 has no leader")
	b.inspect("cursor-unknown")
	for page, text := range map[string]string{
		"": "Lag unknown", "topics": "1 unknown unknown", "topics/lone": "unknown: lone-0 has no leader", "topics/lone/records": "lone-0 has no leader",
	} {
		b.visit(page)
		b.sees(text)
	}
	must(t, server.nodes[host].Start())
	b.visit("cursors/audit")
	b.sees("Lag 4 ")
}
