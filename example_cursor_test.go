package oncelog_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/oncelog/oncelog"
)

// A cursor gives each record until it is acknowledged, across restarts too.
func ExampleCursor() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "oncelog")
	defer os.RemoveAll(dir) //nolint:errcheck // A temporary directory.
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	store, err := oncelog.Open(dir, nil)
	check(err)
	defer store.Close() //nolint:errcheck // Everything is durable already.
	topic, err := store.EnsureTopic(ctx, "orders", oncelog.TopicOptions{})
	check(err)
	_, err = topic.Append(ctx, oncelog.Record{Value: []byte("tea")}, oncelog.Record{Value: []byte("rye")}, oncelog.Record{Value: []byte("oil")})
	check(err)

	billing, err := topic.Partition(0).Cursor(ctx, "billing")
	check(err)
	records, err := billing.Next(ctx, 10)
	check(err)
	check(billing.Ack(ctx, records[0].Offset, records[2].Offset))

	billing, err = topic.Partition(0).Cursor(ctx, "billing")
	check(err)
	records, err = billing.Next(ctx, 10)
	check(err)
	fmt.Printf("%d left: %s\n", len(records), records[0].Value)
	// Output: 1 left: rye
}
