package throttle_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/quota"
	"github.com/oncelog/oncelog/internal/serve/rest"
	"github.com/oncelog/oncelog/internal/serve/rpc"
	"github.com/oncelog/oncelog/internal/serve/throttle"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/memnet"
)

const (
	base    = "http://node"
	records = base + "/v1/topics/t/records"
	span    = 20 * time.Second
)

var value = []byte(`{"value":"` + strings.Repeat("x", 4000) + `"}`)

// rig is a node that serves HTTP and gRPC on a simulated clock and network.
type rig struct {
	t         *testing.T
	b         *brokertest.Broker
	reads     *budget.Budget
	transport *http.Transport
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func withRig(t *testing.T, story func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, b: must(brokertest.Open(brokertest.Config{Dir: "data", FS: memfs.New()})), reads: budget.New(64 << 20)}
		defer r.b.Close()
		if _, _, err := r.b.CreateTopic(t.Context(), broker.NewTopic{Name: "t", Partitions: 1, Replicas: broker.Default}); err != nil {
			t.Fatal(err)
		}
		mux := http.NewServeMux()
		rpc.Register(mux, r.b.Broker)
		rest.Register(mux, r.b.Broker)
		mux.HandleFunc("GET /v1/slow", func(http.ResponseWriter, *http.Request) { time.Sleep(10 * time.Millisecond) })
		limited := throttle.Handler(r.b.Broker, mux, func(w http.ResponseWriter, _ *http.Request, err error) { rest.WriteError(w, err) })

		network, protocols := memnet.New(0), new(http.Protocols)
		protocols.SetUnencryptedHTTP2(true)
		server := &http.Server{Protocols: protocols, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			account := r.reads.Account("client")
			defer account.Close()
			limited.ServeHTTP(w, req.WithContext(budget.WithAccount(acl.WithPrincipal(req.Context(), new(acl.Principal)), account)))
		})}
		listener := network.Listen("node")
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		r.transport = &http.Transport{Protocols: protocols, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return network.Dialer("client")(ctx, "node")
		}}
		defer r.transport.CloseIdleConnections()
		story(r)
	})
}

func (r *rig) limit(kind quota.Kind, value float64) {
	change := quota.Change{Entity: quota.Entity{Client: quota.Name{Text: "greedy"}}, Values: map[quota.Kind]float64{kind: value}}
	if err := r.b.AlterQuotas(r.t.Context(), []quota.Change{change}, false); err != nil {
		r.t.Error(err)
	}
}

// client has a client ID. Each of its steps returns how much it achieved.
type client struct {
	*rig
	id string
}

func (c client) Do(req *http.Request) (*http.Response, error) {
	req.Header.Set(throttle.ClientIDHeader, c.id)
	return c.transport.RoundTrip(req)
}

func (c client) open(ctx context.Context, method, url string, body io.Reader) io.ReadCloser {
	res := must(c.Do(must(http.NewRequestWithContext(ctx, method, url, body))))
	if res.StatusCode >= 300 {
		c.t.Errorf("%s %s: %s", method, url, must(io.ReadAll(res.Body)))
	}
	return res.Body
}

func (c client) call(method, url string, body io.Reader) int {
	reply := c.open(c.t.Context(), method, url, body)
	defer reply.Close()
	return len(must(io.ReadAll(reply)))
}

func (c client) grpc() oncelogv1connect.RecordServiceClient {
	return oncelogv1connect.NewRecordServiceClient(c, base, connect.WithGRPC())
}

func (c client) post() int {
	c.call(http.MethodPost, records, bytes.NewReader(value))
	return len(value)
}

func (c client) append() int {
	must(c.grpc().Append(c.t.Context(), &oncelogv1.AppendRequest{Topic: "t", Records: []*oncelogv1.Record{{Value: value}}}))
	return len(value)
}

func (c client) get() int { return c.call(http.MethodGet, records+"?from=0&to=2", nil) }

func (c client) slow() int { return 10 + c.call(http.MethodGet, base+"/v1/slow", nil) }

// rate repeats a step 50 times a second at most, and returns what it achieved in a second.
func rate(step func() int) (rate float64) {
	for end, n := time.Now().Add(span), step(); time.Now().Before(end); n = step() {
		rate += float64(n) / span.Seconds()
		time.Sleep(20 * time.Millisecond)
	}
	return rate
}

func (r *rig) expectNear(what string, got, want, share float64) {
	r.t.Helper()
	if r.t.Logf("%s: %.0f for %.0f", what, got, want); got < want*(1-share) || got > want*(1+share) {
		r.t.Errorf("%s is not within %v%%", what, 100*share)
	}
}

func TestAClientIsHeldToItsQuotaAndAnotherIsNot(t *testing.T) {
	for name, c := range map[string]struct {
		kind        quota.Kind
		quota, want float64
		step        func(client) int
	}{
		"HTTP appends": {quota.Produce, 20_000, 20_000, client.post},
		"gRPC appends": {quota.Produce, 20_000, 20_000, client.append},
		"HTTP reads":   {quota.Fetch, 20_000, 20_000, client.get},
		"request time": {quota.Request, 5, 50, client.slow},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				greedy, other := client{r, "greedy"}, client{r, "other"}
				other.post()
				other.post()
				alone := rate(func() int { return c.step(other) })
				r.limit(c.kind, c.quota)
				var beside sync.WaitGroup
				beside.Go(func() { r.expectNear("the other's rate", rate(func() int { return c.step(other) }), alone, 0.001) })
				r.expectNear("the rate", rate(func() int { return c.step(greedy) }), c.want, 0.2)
				beside.Wait()
			})
		})
	}
}

func TestEveryRouteButLoginsWaitsForRequestTime(t *testing.T) {
	withRig(t, func(r *rig) {
		r.limit(quota.Request, 0.1)
		greedy := client{r, "greedy"}
		for _, route := range rest.Routes() {
			greedy.slow()
			began := time.Now()
			must(greedy.Do(must(http.NewRequestWithContext(r.t.Context(), route.Method, base+route.Path, nil)))).Body.Close()
			if waited, free := time.Since(began), route.Path == "/v1/login" || route.Path == "/v1/logout"; (waited < time.Second) != free {
				r.t.Errorf("%s %s waited for %v", route.Method, route.Path, waited)
			}
		}
	})
}

func TestStreamsShareAQuotaThatIsSetAfterTheyBegan(t *testing.T) {
	withRig(t, func(r *rig) {
		greedy := client{r, "greedy"}
		ctx, cancel := context.WithTimeout(r.t.Context(), span)
		defer cancel()
		lines := greedy.open(ctx, http.MethodGet, records+"?follow=true", nil)
		defer lines.Close()
		stream := must(greedy.grpc().Read(ctx, &oncelogv1.ReadRequest{Topic: "t", Follow: true}))
		defer stream.Close()
		stream.Receive()
		r.limit(quota.Fetch, 20_000)

		var clients sync.WaitGroup
		var overHTTP, overGRPC int64
		clients.Go(func() { rate(client{r, "other"}.post) })
		clients.Go(func() { overHTTP, _ = io.Copy(io.Discard, lines) })
		for stream.Receive() {
			overGRPC += int64(len(stream.Msg().Records) * len(value))
		}
		clients.Wait()
		// The gRPC message that was under way at the end is not counted.
		if total := float64(overHTTP+overGRPC) / span.Seconds(); overGRPC == 0 || total > 1.2*20_000 {
			r.t.Errorf("the streams got %d and %d bytes", overHTTP, overGRPC)
		}
		r.expectNear("the HTTP stream's half", float64(overHTTP)/span.Seconds(), 10_000, 0.2)
	})
}

func TestWaitingForRecordsIsNoRequestTime(t *testing.T) {
	withRig(t, func(r *rig) {
		r.limit(quota.Request, 1)
		greedy := client{r, "greedy"}
		greedy.call(http.MethodGet, base+"/v1/cursors/c/records?topic=t&wait=10s", nil)
		lines := greedy.open(r.t.Context(), http.MethodGet, records+"?follow=true", nil)
		time.Sleep(time.Minute)
		lines.Close()
		synctest.Wait()
		if stats := r.b.QuotaStats(); stats.Throttles[quota.Request] != 0 {
			r.t.Errorf("it was throttled: %+v", stats)
		}
	})
}

func TestAnAppendThatIsGivenUpWhileItWaitsStoresNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.limit(quota.Produce, 10)
		greedy := client{r, "greedy"}
		greedy.post()
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		if _, err := greedy.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, records, bytes.NewReader(value)))); err == nil {
			r.t.Error("it did not wait")
		}
		time.Sleep(10 * time.Minute)
		if end := must(greedy.grpc().GetOffsets(r.t.Context(), &oncelogv1.GetOffsetsRequest{Topic: "t"})).End; end != 1 {
			r.t.Errorf("the topic has %d records", end)
		}
	})
}

func TestAPacedReadGivesUpMemoryThatOthersNeedAndSaysSo(t *testing.T) {
	withRig(t, func(r *rig) {
		for range 100 {
			client{r, "other"}.post()
		}
		r.limit(quota.Fetch, 1000)
		lines := client{r, "greedy"}.open(r.t.Context(), http.MethodGet, records+"?from=0", nil)
		defer lines.Close()
		for r.reads.Used() == 0 { // The first records may fit in what is not counted.
			must(io.ReadFull(lines, make([]byte, len(value))))
		}
		began := time.Now()
		if err := r.reads.Take(r.t.Context(), 64<<20); err != nil || time.Since(began) > 5*time.Second {
			r.t.Errorf("the memory came after %v: %v", time.Since(began), err)
		}
		r.reads.Give(64 << 20)
		if _, err := io.ReadAll(lines); err == nil {
			r.t.Error("a part of the reply looks like the whole")
		}
	})
}
