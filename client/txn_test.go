package client_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/oncelogtest"
	"github.com/oncelog/oncelog/server"
)

// txnStory has a cursor on the records a, b and c, and an empty topic to write to.
type txnStory struct {
	*testing.T
	store   *oncelog.Store
	in, out *oncelog.Topic
	cursor  oncelog.Cursor
}

func newTxnStory(t *testing.T, store *oncelog.Store, name string) txnStory {
	ctx, s := t.Context(), txnStory{T: t, store: store}
	var err error
	s.in, err = store.CreateTopic(ctx, name+"-in", oncelog.TopicOptions{})
	succeed(t, err)
	s.out, err = store.CreateTopic(ctx, name+"-out", oncelog.TopicOptions{})
	succeed(t, err)
	succeed(t, errorOf(s.in.Append(ctx, valued("a", "b", "c")...)))
	s.cursor, err = s.in.Partition(0).Cursor(ctx, name)
	succeed(t, err)
	return s
}

// copyOne appends a value and acknowledges the record at an offset.
func (s txnStory) copyOne(to oncelog.Destination, offset int64, value string) (receipt *oncelog.Receipt, err error) {
	err = s.store.Transact(s.Context(), func(tx *oncelog.Txn) error {
		receipt = tx.Append(to, valued(value)...)
		tx.Ack(s.cursor, offset)
		return nil
	})
	return receipt, err
}

func (s txnStory) expect(written string, backlog int64) {
	s.Helper()
	holds(s.T, s.out.Read(s.Context()), written)
	if left, err := s.cursor.Backlog(s.Context()); err != nil || left.Records != backlog {
		s.Fatalf("the backlog is %+v, %v; want %d records", left, err, backlog)
	}
}

func transactionsAreAllOrNone(t *testing.T, store *oncelog.Store) {
	ctx, s := t.Context(), newTxnStory(t, store, "txn")
	log := s.out.Partition(0)
	succeed(t, store.Transact(ctx, func(*oncelog.Txn) error { return nil }))
	failWith(t, io.EOF, store.Transact(ctx, func(tx *oncelog.Txn) error {
		tx.Append(log, valued("x")...)
		return io.EOF
	}))
	failWith(t, oncelog.ErrTopicNotFound, errorOf(s.copyOne(s.out.Partition(1), 0, "x")))
	failWith(t, oncelog.ErrTopicNotFound, errorOf(s.copyOne(s.out.Partition(-1), 0, "x")))
	failWith(t, fault.InvalidRequest, errorOf(s.copyOne(newTxnStory(t, openLibrary(t), "txn").out, 0, "x")))
	writer, err := log.OpenWriter(ctx)
	succeed(t, err)
	failWith(t, oncelog.ErrFenced, errorOf(s.copyOne(log, 0, "x")))
	s.expect("", 3)

	writer.AppendAsync(valued("first")...)
	receipt, err := s.copyOne(writer, 1, "B")
	succeed(t, err)
	holds(t, log.Read(ctx, oncelog.FromOffset(receipt.Results[0].Offset)), "B")
	s.expect("first B", 2)
	succeed(t, writer.Close())

	failWith(t, oncelog.ErrCursorFenced, store.Transact(ctx, func(tx *oncelog.Txn) error {
		tx.MarkDelete(s.cursor, 2)
		return s.cursor.Seek(ctx, oncelog.Earliest())
	}))
	succeed(t, store.Transact(ctx, func(tx *oncelog.Txn) error {
		tx.Append(s.out, valued("A")...)
		tx.MarkDelete(s.cursor, 1)
		return nil
	}))
	s.expect("first B A", 1)

	succeed(t, store.DeleteTopic(ctx, s.out.Name()))
	succeed(t, errorOf(store.CreateTopic(ctx, s.out.Name(), oncelog.TopicOptions{})))
	failWith(t, oncelog.ErrTopicNotFound, errorOf(s.copyOne(s.out, 2, "x")))
	succeed(t, errorOf(s.in.Partition(0).Cursor(ctx, "txn")))
	failWith(t, oncelog.ErrCursorFenced, errorOf(s.copyOne(s.in, 2, "x")))
	holds(t, s.in.Read(ctx), "a b c")
}

// trap is a relay that runs a function just before it passes on the next call of one method.
type trap struct {
	*relay
	address string
	armed   atomic.Pointer[func(method string)]
}

func startTrap(t *testing.T, srv *server.Server) *trap {
	p := &trap{relay: startRelay(t, srv)}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if spring := p.armed.Load(); spring != nil {
			(*spring)(path.Base(req.URL.Path))
		}
		p.Config.Handler.ServeHTTP(w, req)
	}))
	t.Cleanup(front.Close)
	p.address = front.URL
	return p
}

func (p *trap) before(method string, do func()) {
	p.armed.Store(new(func(called string) {
		if called == method {
			p.armed.Store(nil)
			do()
		}
	}))
}

func TestATransactionCommitsOnceWhateverIsLost(t *testing.T) {
	srv := oncelogtest.Start(t)
	p := startTrap(t, srv)
	s := newTxnStory(t, dialAddress(t, p.address), "t")

	p.before("PrepareTxn", func() { p.lose.Store(1) })
	succeed(t, errorOf(s.copyOne(s.out, 0, "A")))
	s.expect("A", 2)

	p.before("CommitTxn", func() { p.lose.Store(2) })
	receipt, err := s.copyOne(s.out, 1, "B")
	succeed(t, err)
	s.expect("A B", 1)
	holds(t, s.out.Read(t.Context(), oncelog.FromOffset(receipt.Results[0].Offset)), "B")

	p.before("CommitTxn", func() {
		operator := oncelogv1connect.NewTxnServiceClient(http.DefaultClient, srv.URL())
		open, err := operator.ListTxns(t.Context(), &oncelogv1.ListTxnsRequest{})
		if err == nil && len(open.Txns) == 1 {
			_, err = operator.AbortTxn(t.Context(), &oncelogv1.AbortTxnRequest{Id: open.Txns[0].Id})
		}
		if err != nil || len(open.Txns) != 1 {
			t.Errorf("abort one of %v: %v", open, err)
		}
	})
	succeed(t, errorOf(s.copyOne(s.out, 2, "C")))
	s.expect("A B C", 0)
	holds(t, s.out.Read(t.Context(), oncelog.Uncommitted()), "A A B C C")
}

func TestACommitThatNeverAnswersHasAnUnknownOutcome(t *testing.T) {
	srv := oncelogtest.Start(t)
	p := startTrap(t, srv)
	s := newTxnStory(t, dialAddress(t, p.address, client.WithRetryFor(200*time.Millisecond)), "t")
	p.before("CommitTxn", func() { p.lose.Store(1000) })
	failWith(t, oncelog.ErrOutcomeUnknown, errorOf(s.copyOne(s.out, 0, "A")))
	p.lose.Store(0)
	s.expect("A", 2)
}

// Each node is stopped in turn while a transaction is open, so its coordinator is, and its participants' leaders.
func TestATransactionOutlivesEveryNode(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	nodes, reopen := startCluster(t)
	var traps []*trap
	var addresses []string
	for _, node := range nodes {
		traps = append(traps, startTrap(t, node))
		addresses = append(addresses, traps[len(traps)-1].address)
	}
	s := newTxnStory(t, dialAddress(t, strings.Join(addresses, ","), client.WithRetryFor(2*time.Minute)), "t")
	for i, value := range []string{"A", "B", "C"} {
		victim := nodes[i]
		for _, p := range traps {
			p.before("CommitTxn", func() { halt(t, victim) })
		}
		succeed(t, errorOf(s.copyOne(s.out, int64(i), value)))
		nodes[i] = reopen(i)
		traps[i].pointAt(t, nodes[i])
		succeed(t, nodes[i].WaitReady(ctx))
	}
	succeed(t, errorOf(s.out.Append(ctx, valued("end")...)))
	var got []string
	for r, err := range s.out.Read(ctx, oncelog.Follow()) { // The last markers may still be on their way.
		succeed(t, err)
		if got = append(got, string(r.Value)); string(r.Value) == "end" {
			break
		}
	}
	if strings.Join(got, " ") != "A B C end" {
		t.Fatalf("committed %v", got)
	}
}
