package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/base/retry"
)

const (
	tick          = 100 * time.Millisecond
	ordersPerTick = 12
	backfill      = 6000 // orders from the last hour
	retriedOneIn  = 8
	// Shipping works for the first part of each shift, and rests for the remainder.
	shift, shiftWork = 25 * time.Second, 8 * time.Second
)

var items = []string{"teapot", "kite", "lantern", "notebook", "umbrella", "compass", "harmonica", "doormat"}

// Shop is the demonstration.
type Shop struct {
	orders, stock *oncelog.Topic
	emails        oncelog.IDSet
	next          int64 // the next order's number

	refunds  *oncelog.Topic
	payouts  *oncelog.Queue
	refunded int // how many refunds have been asked for
}

// Open creates the shop's topics, queue and ID set if need be, and gives a new shop some history.
func Open(ctx context.Context, store *oncelog.Store) (*Shop, error) {
	s := &Shop{next: time.Now().UnixMilli() % 1e9} // A second run's orders are not the first's.
	var err error
	if s.orders, err = store.EnsureTopic(ctx, "demo-orders", oncelog.TopicOptions{
		Partitions: 3, DedupWindow: time.Hour, RetentionBytes: 512 << 10,
		Settings: map[string]string{
			"retention.cursors": "wait", "segment.bytes": "65536", "backlog.quota.bytes": "8388608", "backlog.quota.policy": "evict",
		},
	}); err != nil {
		return nil, err
	}
	if s.stock, err = store.EnsureTopic(ctx, "demo-stock", oncelog.TopicOptions{
		Partitions: 1, Settings: map[string]string{"cleanup.policy": "compact", "segment.ms": "60000"},
	}); err != nil {
		return nil, err
	}
	if s.emails, err = store.EnsureIDSet(ctx, "demo-emails", oncelog.IDSetOptions{Window: time.Hour}); err != nil {
		return nil, err
	}
	if err := s.openRefunds(ctx, store); err != nil {
		return nil, err
	}
	end, err := s.orders.Partition(0).Tell(ctx)
	for done := 0; err == nil && end == 0 && done < backfill; done += 200 {
		err = s.sell(ctx, 200, time.Now().Add(-time.Hour*time.Duration(backfill-done)/backfill))
	}
	return s, err
}

// Run trades until ctx ends. What a visitor does to the shop, such as moving a cursor
// or deleting a topic, is passed to report, and the rest carries on.
func (s *Shop) Run(ctx context.Context, report func(error)) {
	var workers sync.WaitGroup
	began := time.Now()
	every := func(step func() error) {
		workers.Go(func() {
			for last := ""; retry.Sleep(ctx, tick) == nil; {
				if err := step(); err != nil && ctx.Err() == nil && err.Error() != last {
					last = err.Error()
					report(err)
				}
			}
		})
	}
	every(func() error {
		wave := 1 + 0.5*math.Sin(time.Since(began).Seconds()/5)
		return s.sell(ctx, 1+int(ordersPerTick*wave*(0.7+0.6*rand.Float64())), time.Now())
	})
	every(func() error {
		if rand.N(refundEvery) >= tick {
			return nil
		}
		return s.refund(ctx)
	})
	every(func() error { return s.payOut(ctx) })
	for i := range s.orders.Partitions() {
		billing, shipping := reader{log: s.orders.Partition(i), name: "demo-billing"}, reader{log: s.orders.Partition(i), name: "demo-shipping"}
		every(func() error { return billing.step(ctx, 500, s.bill) })
		every(func() error {
			if time.Since(began)%shift > shiftWork {
				return nil
			}
			return shipping.step(ctx, 20, func(context.Context, []oncelog.Record) error { return nil })
		})
	}
	workers.Wait()
}

// sell appends orders, sends some of them again as a client that missed its answer would, and updates the stock.
func (s *Shop) sell(ctx context.Context, n int, at time.Time) error {
	var orders, retries []oncelog.Record
	for range n {
		s.next++
		id, customer := fmt.Sprintf("demo-%d", s.next), fmt.Sprintf("customer-%03d", rand.N(200))
		value := fmt.Appendf(nil, `{"order":%q,"item":%q,"quantity":%d,"cents":%d,"synthetic":true}`,
			id, items[rand.N(len(items))], 1+rand.N(4), 500+rand.N(9500))
		order := oncelog.Record{ID: id, Key: []byte(customer), Value: value, Time: at}
		if orders = append(orders, order); rand.N(retriedOneIn) == 0 {
			retries = append(retries, order)
		}
	}
	if _, err := s.orders.Append(ctx, append(orders, retries...)...); err != nil {
		return err
	}
	level := binary.BigEndian.AppendUint32([]byte{0xde, 0x01}, rand.Uint32N(1000))
	_, err := s.stock.Append(ctx, oncelog.Record{Key: []byte(items[rand.N(len(items))]), Value: level, Time: at})
	return err
}

// bill pretends to send each order's receipt, once.
func (s *Shop) bill(ctx context.Context, orders []oncelog.Record) error {
	var ids []string
	for _, order := range orders {
		if order.ID != "" {
			ids = append(ids, order.ID)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	attempt := fmt.Sprintf("demo-%x", rand.Uint64())
	_, err := s.emails.Lock(ctx, attempt, ids...)
	if err == nil {
		_, err = s.emails.Commit(ctx, attempt, ids...)
	}
	return err
}

// reader is a cursor that is opened again after any failure.
type reader struct {
	log    oncelog.Log
	name   string
	cursor oncelog.Cursor
}

func (r *reader) step(ctx context.Context, limit int, work func(context.Context, []oncelog.Record) error) (err error) {
	if r.cursor == nil {
		if r.cursor, err = r.log.Cursor(ctx, r.name); err != nil {
			return err
		}
	}
	records, err := r.cursor.Poll(ctx, limit)
	if errors.Is(err, oncelog.ErrOutOfRange) {
		return err // It goes on past what it missed.
	}
	if err == nil && len(records) > 0 {
		if err = work(ctx, records); err == nil {
			err = r.cursor.MarkDelete(ctx, records[len(records)-1].Offset)
		}
	}
	if err != nil {
		r.cursor = nil
	}
	return err
}
