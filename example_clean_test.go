package oncelog_test

import (
	"context"
	"fmt"
	"time"

	"github.com/oncelog/oncelog"
)

// The same five records go to two topics. Deletion keeps what is recent, whatever its key.
// Compaction keeps each key's last value, however old.
func ExampleTopic_Clean() {
	ctx := context.Background()
	store, cleanUp := exampleStore()
	defer cleanUp()
	lastWeek, today := time.Now().AddDate(0, 0, -7), time.Now()
	prices := []oncelog.Record{
		{Time: lastWeek, Key: []byte("tea"), Value: []byte("3")},
		{Time: lastWeek, Key: []byte("jam"), Value: []byte("5")},
		{Time: today, Key: []byte("tea"), Value: []byte("4")},
		{Time: today, Key: []byte("oil"), Value: []byte("9")},
		{Time: today, Key: []byte("tea"), Value: []byte("2")},
	}

	// Deletion takes whole segments, so here each record gets one of its own.
	deleted := must(store.CreateTopic(ctx, "deleted", oncelog.TopicOptions{Retention: 24 * time.Hour, SegmentBytes: 100}))
	compacted := must(store.CreateTopic(ctx, "compacted", oncelog.TopicOptions{Compact: true}))
	for _, topic := range []*oncelog.Topic{deleted, compacted} {
		for _, price := range prices {
			must(topic.Append(ctx, price))
		}
		must(topic.Clean(ctx)) // Both also happen by themselves, in the background.

		fmt.Printf("%-10s", topic.Name())
		for rec, err := range topic.Read(ctx) {
			check(err)
			fmt.Printf(" %d:%s=%s", rec.Offset, rec.Key, rec.Value)
		}
		fmt.Println()
	}
	// Output:
	// deleted    2:tea=4 3:oil=9 4:tea=2
	// compacted  1:jam=5 3:oil=9 4:tea=2
}

func ExampleTopic_Erase() {
	ctx := context.Background()
	store, cleanUp := exampleStore()
	defer cleanUp()
	customers := must(store.CreateTopic(ctx, "customers", oncelog.TopicOptions{Compact: true}))
	must(customers.Append(ctx,
		oncelog.Record{Key: []byte("c-1"), Value: []byte("old address")},
		oncelog.Record{Key: []byte("c-1"), Value: []byte("new address")}))

	cleaned := must(customers.Erase(ctx, []byte("c-1")))
	fmt.Println(cleaned.ValuesErased, "values are in no file any more")
	for rec, err := range customers.Read(ctx) {
		check(err)
		fmt.Printf("%d: %s, tombstone: %t\n", rec.Offset, rec.Key, rec.Value == nil)
	}
	// Output:
	// 2 values are in no file any more
	// 2: c-1, tombstone: true
}
