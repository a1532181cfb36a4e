package oncelog_test

import (
	"io"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/base/fault"
)

func TestTransactCommitsAllOrNone(t *testing.T) {
	ctx, store := t.Context(), openStore(t, t.TempDir())
	in := must(store.CreateTopic(ctx, "in", oncelog.TopicOptions{})).Partition(0)
	out := must(store.CreateTopic(ctx, "out", oncelog.TopicOptions{}))
	audit := must(store.CreateTopic(ctx, "audit", oncelog.TopicOptions{})).Partition(0)
	must(in.Append(ctx, valueRecords("a", "b", "c")...))
	cur := must(in.Cursor(ctx, "worker"))
	var receipt *oncelog.Receipt
	work := func(to oncelog.Destination, outcome error) error {
		return store.Transact(ctx, func(tx *oncelog.Txn) error {
			reused := valueRecords("1")
			tx.Append(out, reused...)
			reused[0].Value[0] = '2'
			receipt = tx.Append(out.Partition(0), reused...)
			tx.Append(to, valueRecords("done")...)
			tx.MarkDelete(cur, 0)
			tx.Ack(cur, 2)
			return outcome
		})
	}

	wantError(t, work(audit, io.EOF), io.EOF, "")
	wantError(t, work(newTopic(t, oncelog.TopicOptions{}), nil), fault.InvalidRequest, "its own store")
	writer := must(audit.OpenWriter(ctx))
	wantError(t, work(audit, nil), fault.WriterFenced, "") // This one fails after it has written to "out".
	wantValues(t, out.Read(ctx), "")
	if left := must(cur.Backlog(ctx)).Records; left != 3 || receipt.Results != nil {
		t.Fatalf("after failures the backlog is %d, and the results %v", left, receipt.Results)
	}

	check(work(writer, nil))
	wantValues(t, out.Read(ctx), "1 2")
	wantValues(t, audit.Read(ctx), "done")
	if offset := receipt.Results[0].Offset; offset != 4 { // After two aborted records and their marker.
		t.Errorf("the receipt says offset %d", offset)
	}
	left := must(must(in.Cursor(ctx, "worker")).Poll(ctx, 10))
	if len(left) != 1 || string(left[0].Value) != "b" {
		t.Errorf("left unacknowledged: %v", left)
	}
	wantError(t, work(writer, nil), oncelog.ErrCursorFenced, "")
	wantValues(t, out.Read(ctx), "1 2")
}

// Each transaction locks the same IDs in two topics, so they meet each other's locks.
func TestConcurrentTransactionsStoreEachIDOnce(t *testing.T) {
	ctx, store := t.Context(), openStore(t, t.TempDir())
	var topics []*oncelog.Topic
	for _, name := range []string{"a", "b"} {
		topics = append(topics, must(store.CreateTopic(ctx, name, oncelog.TopicOptions{DedupWindow: time.Hour})))
	}
	var workers errgroup.Group
	for range 8 {
		workers.Go(func() (err error) {
			for id := 0; id < 5 && err == nil; id++ {
				err = store.Transact(ctx, func(tx *oncelog.Txn) error {
					for _, topic := range topics {
						tx.Append(topic, oncelog.Record{ID: strconv.Itoa(id), Value: []byte(strconv.Itoa(id))})
					}
					return nil
				})
			}
			return err
		})
	}
	check(workers.Wait())
	for _, topic := range topics {
		wantValues(t, topic.Read(ctx), "0 1 2 3 4")
	}
}

func TestASeekFailsTheTransactionThatItOvertakes(t *testing.T) {
	ctx, store := t.Context(), openStore(t, t.TempDir())
	in := must(store.CreateTopic(ctx, "in", oncelog.TopicOptions{})).Partition(0)
	must(in.Append(ctx, valueRecords("a", "b")...))
	cur := must(in.Cursor(ctx, "worker"))
	wantError(t, store.Transact(ctx, func(tx *oncelog.Txn) error {
		tx.MarkDelete(cur, 1)
		return cur.Seek(ctx, oncelog.Earliest())
	}), oncelog.ErrCursorFenced, "moved")
	check(store.Transact(ctx, func(tx *oncelog.Txn) error {
		tx.MarkDelete(cur, 0)
		return nil
	}))
	if left := must(cur.Backlog(ctx)).Records; left != 1 {
		t.Errorf("%d records are left, want 1", left)
	}
}
