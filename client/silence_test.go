package client_test

import (
	"context"
	"iter"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/oncelogtest"
)

// freezingWriter stops in the middle of a reply, as a stopped process does.
type freezingWriter struct {
	http.ResponseWriter
	stall func()
}

func (w freezingWriter) Write(p []byte) (int, error) {
	w.stall()
	return w.ResponseWriter.Write(p)
}

func (w freezingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestCallsMoveOnFromASilentNode(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	srv := oncelogtest.Start(t)
	local, err := srv.Store().CreateTopic(ctx, "t", oncelog.TopicOptions{})
	succeed(t, err)
	succeed(t, errorOf(local.Append(ctx, valued("a")...)))

	var frozen atomic.Bool
	stall := func() {
		if frozen.Load() {
			<-ctx.Done()
		}
	}
	proxy := startRelay(t, srv).Config.Handler
	first := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		stall()
		proxy.ServeHTTP(freezingWriter{w, stall}, req)
	}))
	t.Cleanup(first.Close)
	// Each call has a client of its own, so that each must find the silence by itself.
	dial := func() (*oncelog.Store, oncelog.Log) {
		store := dialAddress(t, first.URL+","+srv.URL(), client.WithHealthTimeout(time.Second))
		topic, err := store.Topic(ctx, "t")
		succeed(t, err)
		return store, topic.Partition(0)
	}
	_, telling := dial()
	_, following := dial()
	store, transacting := dial()
	next, stop := iter.Pull2(following.Read(ctx, oncelog.Follow()))
	defer stop()
	_, err, _ = next()
	succeed(t, err)

	frozen.Store(true)
	if end, err := telling.Tell(ctx); err != nil || end != 1 {
		t.Fatalf("the log ends at %d, %v", end, err)
	}
	succeed(t, store.Transact(ctx, func(tx *oncelog.Txn) error {
		tx.Append(transacting, valued("b")...)
		return nil
	}))
	if r, err, _ := next(); err != nil || string(r.Value) != "b" {
		t.Fatalf("the follower got %q, %v", r.Value, err)
	}
}
