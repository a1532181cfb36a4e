package client_test

import (
	"errors"
	"iter"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/oncelogtest"
	"github.com/oncelog/oncelog/server"
)

// relay stands between a client and a server, and fails when told to.
type relay struct {
	*httptest.Server
	target atomic.Pointer[url.URL]
	// lose is how many of the next answers to drop, after the server has acted.
	lose atomic.Int32
	// cutAfter, if not zero, breaks each answer after so many bytes.
	cutAfter atomic.Int64
	// requests counts those that it has been sent.
	requests atomic.Int64
	// onLoss runs as an answer is dropped.
	onLoss atomic.Pointer[func()]
}

func startRelay(t *testing.T, srv *server.Server) *relay {
	r := new(relay)
	r.pointAt(t, srv)
	proxy := &httputil.ReverseProxy{
		Rewrite:       func(req *httputil.ProxyRequest) { req.SetURL(r.target.Load()) },
		Transport:     &http.Transport{DisableKeepAlives: true},
		FlushInterval: -1,
		ErrorHandler:  func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ModifyResponse: func(*http.Response) error {
			if r.lose.Load() <= 0 {
				return nil
			}
			r.lose.Add(-1)
			if act := r.onLoss.Load(); act != nil {
				(*act)()
			}
			return errors.New("lost")
		},
	}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.requests.Add(1)
		if limit := r.cutAfter.Load(); limit > 0 {
			w = &cutWriter{w, int(limit)}
		}
		proxy.ServeHTTP(w, req)
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *relay) pointAt(t *testing.T, srv *server.Server) {
	target, err := url.Parse(srv.URL())
	succeed(t, err)
	r.target.Store(target)
}

type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	w.ResponseWriter.(http.Flusher).Flush()
	if w.left -= n; w.left == 0 {
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func TestLostAnswersStoreOnce(t *testing.T) {
	ctx, srv := t.Context(), oncelogtest.Start(t)
	r := startRelay(t, srv)
	c := dialAddress(t, r.URL)
	succeed(t, errorOf(c.Topics(ctx)))
	r.lose.Store(1)
	topic, err := c.CreateTopic(ctx, "t", oncelog.TopicOptions{Partitions: 3, DedupWindow: time.Hour})
	succeed(t, err)

	records := valued("a", "b", "c", "d", "again")
	for i := range records {
		records[i].Time = time.Unix(1_700_000_000, int64(i))
	}
	records[0].Key, records[1].Key, records[3].ID, records[4].ID = []byte("1"), []byte("2"), "x", "x"
	r.lose.Store(3)
	results, err := topic.Append(ctx, records...)
	if err != nil || slices.IndexFunc(results, func(r oncelog.Result) bool { return r.Duplicate }) != 4 {
		t.Fatalf("got %v, %v", results, err)
	}
	holds(t, topic.Read(ctx), "a b c d")

	log := topic.Partition(0)
	end, err := log.Tell(ctx)
	succeed(t, err)
	r.lose.Store(2)
	succeed(t, errorOf(log.AppendAt(ctx, end, valued("e")...)))
	r.lose.Store(2)
	log.AppendAsync(valued("f")...)
	succeed(t, errorOf(log.AppendAsync(valued("g")...).Wait(ctx)))
	holds(t, log.Read(ctx, oncelog.FromOffset(end)), "e f g")
}

func TestARetryIsNotRoutedAnew(t *testing.T) {
	ctx, srv := t.Context(), oncelogtest.Start(t)
	r := startRelay(t, srv)
	local, err := srv.Store().CreateTopic(ctx, "t", oncelog.TopicOptions{})
	succeed(t, err)
	topic, err := dialAddress(t, r.URL).Topic(ctx, "t")
	succeed(t, err)
	r.onLoss.Store(new(func() { _ = local.AddPartitions(ctx, 7) }))
	r.lose.Store(1)
	if _, err := topic.Append(ctx, oncelog.Record{Key: []byte("k"), Value: []byte("a")}); err == nil || !strings.Contains(err.Error(), "may have been stored") {
		t.Fatalf("got %v", err)
	}
	holds(t, local.Read(ctx), "a")
}

func TestABrokenReadGoesOn(t *testing.T) {
	ctx, srv := t.Context(), oncelogtest.Start(t)
	local, err := srv.Store().CreateTopic(ctx, "t", oncelog.TopicOptions{Partitions: 2})
	succeed(t, err)
	var want []string
	for i := range 12 {
		want = append(want, strconv.Itoa(i)+strings.Repeat("x", 300_000))
		succeed(t, errorOf(local.Partition(int32(i%2)).Append(ctx, oncelog.Record{Time: time.Unix(1_700_000_000, int64(i)), Value: []byte(want[i])})))
	}
	r := startRelay(t, srv)
	topic, err := dialAddress(t, r.URL).Topic(ctx, "t")
	succeed(t, err)
	r.cutAfter.Store(1_000_000)
	holds(t, topic.Read(ctx, oncelog.Last(11)), strings.Join(want[1:], " "))
}

func TestRestartAndSecondAddress(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	open := func() *server.Server {
		srv, err := server.Open(dir, server.Config{HTTP: "127.0.0.1:0"})
		succeed(t, err)
		t.Cleanup(func() { succeed(t, srv.Close()) })
		return srv
	}
	srv := open()
	first, second := startRelay(t, srv), startRelay(t, srv)
	topic, err := dialAddress(t, first.URL+", "+second.URL).CreateTopic(ctx, "t", oncelog.TopicOptions{})
	succeed(t, err)
	log := topic.Partition(0)
	next, stop := iter.Pull2(log.Read(ctx, oncelog.Follow()))
	defer stop()
	expect := func(value string) {
		t.Helper()
		if r, err, _ := next(); err != nil || string(r.Value) != value {
			t.Fatalf("followed %q, %v; want %q", r.Value, err, value)
		}
	}
	succeed(t, errorOf(log.Append(ctx, valued("a")...)))
	expect("a")

	first.lose.Store(1 << 30)
	first.CloseClientConnections()
	succeed(t, srv.Close())
	whileDown := log.AppendAsync(valued("b")...)
	srv = open()
	second.pointAt(t, srv)
	succeed(t, errorOf(whileDown.Wait(ctx)))
	expect("b")
	holds(t, log.Read(ctx), "a b")
}

func TestALeaseIsRenewedAndLapses(t *testing.T) {
	ctx, srv := t.Context(), oncelogtest.Start(t)
	r := startRelay(t, srv)
	const lease = 50 * time.Millisecond
	topic, err := dialAddress(t, r.URL, client.WithWriterLease(lease), client.WithRetryFor(lease)).CreateTopic(ctx, "t", oncelog.TopicOptions{})
	succeed(t, err)
	w, err := topic.Partition(0).OpenWriter(ctx)
	succeed(t, err)
	renewed := make(chan struct{}, 1)
	r.onLoss.Store(new(func() { renewed <- struct{}{} }))
	r.lose.Store(1)
	<-renewed

	// With the relay leading nowhere, the holder is as good as dead.
	target := r.target.Swap(&url.URL{Scheme: "nowhere"})
	local, err := srv.Store().Topic(ctx, "t")
	succeed(t, err)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(lease / 5) {
		if _, err = local.Append(ctx, valued("a")...); !errors.Is(err, oncelog.ErrFenced) || time.Now().After(deadline) {
			break
		}
	}
	succeed(t, err)
	r.target.Store(target)
	failWith(t, oncelog.ErrFenced, errorOf(w.Append(ctx, valued("x")...)))
}

func TestGivingUp(t *testing.T) {
	ctx, r := t.Context(), startRelay(t, oncelogtest.Start(t))
	c := dialAddress(t, r.URL, client.WithRetryFor(50*time.Millisecond))
	succeed(t, errorOf(c.Topics(ctx)))
	r.lose.Store(1 << 30)
	// The second has never had an answer, so it does not wait for its hour.
	for _, c := range []*client.Client{c, dialAddress(t, r.URL, client.WithRetryFor(time.Hour))} {
		if _, err := c.Topics(ctx); !oncelog.Retriable(err) || !strings.Contains(err.Error(), r.URL) {
			t.Errorf("got %v", err)
		}
	}
	for _, bad := range []string{"", "ftp://host", "http://", "host,,host", "http://ann:secret@host"} {
		if _, err := client.Dial(bad); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("Dial(%q) gave %v", bad, err)
		}
	}
}

func TestARoutedAppendComesAfterAsynchronousOnes(t *testing.T) {
	ctx, r := t.Context(), startRelay(t, oncelogtest.Start(t))
	topic, err := dialAddress(t, r.URL).CreateTopic(ctx, "t", oncelog.TopicOptions{})
	succeed(t, err)
	lost := make(chan struct{}, 1)
	r.onLoss.Store(new(func() { lost <- struct{}{} }))
	r.lose.Store(1)
	topic.Partition(0).AppendAsync(valued("a")...)
	<-lost
	topic.Partition(0).AppendAsync(valued("b")...) // It waits for the retry of the first.
	succeed(t, errorOf(topic.Append(ctx, valued("c")...)))
	holds(t, topic.Read(ctx), "a b c")
}

func TestALostAnswerStillDeletesACursor(t *testing.T) {
	ctx, r := t.Context(), startRelay(t, oncelogtest.Start(t))
	c := dialAddress(t, r.URL)
	topic, err := c.CreateTopic(ctx, "t", oncelog.TopicOptions{})
	succeed(t, err)
	succeed(t, errorOf(topic.Partition(0).Cursor(ctx, "c")))
	r.lose.Store(1)
	succeed(t, c.DeleteCursor(ctx, "c"))
	failWith(t, oncelog.ErrCursorNotFound, c.DeleteCursor(ctx, "c"))
}

func TestAWaitingCursorOutlivesSeparateOutages(t *testing.T) {
	const retryFor = 50 * time.Millisecond
	ctx, srv := t.Context(), oncelogtest.Start(t)
	r := startRelay(t, srv)
	local, err := srv.Store().CreateTopic(ctx, "t", oncelog.TopicOptions{})
	succeed(t, err)
	topic, err := dialAddress(t, r.URL, client.WithRetryFor(retryFor)).Topic(ctx, "t")
	succeed(t, err)
	cur, err := topic.Partition(0).Cursor(ctx, "c")
	succeed(t, err)
	seen, read := r.requests.Load(), make(chan error, 1)
	go func() { read <- errorOf(cur.Next(ctx, 1)) }()
	// First comes a read that waits. After each outage come one that does not, and one that does.
	for _, requests := range []int64{1, 3, 5} {
		for deadline := time.Now().Add(20 * time.Second); r.requests.Load() < seen+requests; time.Sleep(time.Millisecond) {
			if len(read) > 0 || time.Now().After(deadline) {
				t.Fatalf("the reader made %d requests, want %d", r.requests.Load()-seen, requests)
			}
		}
		if requests < 5 {
			time.Sleep(2 * retryFor)
			r.CloseClientConnections()
		}
	}
	succeed(t, errorOf(local.Append(ctx, valued("a")...)))
	succeed(t, <-read)
}
