package oncelog_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/oncelog/oncelog"
)

// exampleStore opens a store in a temporary directory.
func exampleStore() (store *oncelog.Store, cleanUp func()) {
	dir := must(os.MkdirTemp("", "oncelog"))
	store = must(oncelog.Open(dir, nil))
	return store, func() { check(errors.Join(store.Close(), os.RemoveAll(dir))) }
}

// An order that is sent twice is stored once.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "oncelog")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	store, err := oncelog.Open(dir, nil)
	if err != nil {
		panic(err)
	}
	defer store.Close()
	orders, err := store.EnsureTopic(ctx, "orders", oncelog.TopicOptions{DedupWindow: 24 * time.Hour})
	if err != nil {
		panic(err)
	}

	for _, id := range []string{"o-17", "o-18", "o-17"} {
		results, err := orders.Append(ctx, oncelog.Record{ID: id, Value: []byte("paid")})
		if err != nil {
			panic(err)
		}
		fmt.Println(id, "duplicate:", results[0].Duplicate)
	}
	for rec, err := range orders.Read(ctx) {
		if err != nil {
			panic(err)
		}
		fmt.Println(rec.Offset, rec.ID, string(rec.Value))
	}
	// Output:
	// o-17 duplicate: false
	// o-18 duplicate: false
	// o-17 duplicate: true
	// 0 o-17 paid
	// 1 o-18 paid
}

// AppendAt makes a write depend on nobody else having written since the log was read.
func ExampleAppender_expectedOffset() {
	ctx := context.Background()
	store, cleanUp := exampleStore()
	defer cleanUp()
	account := must(store.EnsureTopic(ctx, "account", oncelog.TopicOptions{})).Partition(0)

	end := must(account.Tell(ctx))
	_, first := account.AppendAt(ctx, end, oncelog.Record{Value: []byte("withdraw 80")})
	_, second := account.AppendAt(ctx, end, oncelog.Record{Value: []byte("withdraw 70")})
	fmt.Println(first, errors.Is(second, oncelog.ErrOffsetConflict))
	// Output: <nil> true
}

// Appends that do not wait share syncs, and keep their order.
func ExampleAppender_async() {
	ctx := context.Background()
	store, cleanUp := exampleStore()
	defer cleanUp()
	ticks := must(store.EnsureTopic(ctx, "ticks", oncelog.TopicOptions{})).Partition(0)

	var pending []oncelog.Pending
	for i := range 3 {
		pending = append(pending, ticks.AppendAsync(oncelog.Record{Value: fmt.Append(nil, i)}))
	}
	for _, p := range pending {
		fmt.Println("durable at offset", must(p.Wait(ctx))[0].Offset)
	}
	// Output:
	// durable at offset 0
	// durable at offset 1
	// durable at offset 2
}

func ExampleWriter() {
	ctx := context.Background()
	store, cleanUp := exampleStore()
	defer cleanUp()
	ledger := must(store.EnsureTopic(ctx, "ledger", oncelog.TopicOptions{})).Partition(0)
	entry := oncelog.Record{Value: []byte("entry")}

	w := must(ledger.OpenWriter(ctx, oncelog.WriterName("bookkeeper")))
	_, own := w.Append(ctx, entry)
	_, other := ledger.Append(ctx, entry)
	check(w.Close())
	_, after := ledger.Append(ctx, entry)
	fmt.Println(own, errors.Is(other, oncelog.ErrFenced), after)
	// Output: <nil> true <nil>
}

// A reader starts at a time, to the nanosecond, and then waits for more.
func ExampleFollow() {
	ctx := context.Background()
	store, cleanUp := exampleStore()
	defer cleanUp()
	prices := must(store.EnsureTopic(ctx, "prices", oncelog.TopicOptions{})).Partition(0)
	open := time.Date(2026, 1, 5, 9, 30, 0, 0, time.UTC)

	must(prices.Append(ctx, oncelog.Record{Time: open.Add(-1), Value: []byte("99")}, oncelog.Record{Time: open, Value: []byte("100")}))
	go prices.AppendAsync(oncelog.Record{Time: open.Add(1), Value: []byte("101")})

	for rec, err := range prices.Read(ctx, oncelog.FromTime(open), oncelog.Follow()) {
		check(err)
		fmt.Println(rec.Time.UTC().Format("15:04:05.000000000"), string(rec.Value))
		if rec.Offset == 2 {
			break
		}
	}
	// Output:
	// 09:30:00.000000000 100
	// 09:30:00.000000001 101
}
