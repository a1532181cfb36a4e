package broker_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

func TestRotatedKeysLastAsLongAsTheirIDs(t *testing.T) {
	ctx, must := t.Context(), func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	clock := shardtest.NewClock()
	cfg := brokertest.Config{Dir: "data", FS: memfs.New(), Clock: clock}
	b, err := brokertest.Open(cfg)
	must(err)
	defer func() { must(b.Close()) }()
	_, err = b.CreateIDSet(ctx, "s", broker.IDSetOptions{Window: 2 * time.Hour, Shards: 4})
	must(err)
	topic, _, err := b.CreateTopic(ctx, broker.NewTopic{Name: "t", Partitions: 3, Replicas: broker.Default, Settings: settings.Values{"dedup.window.ms": "3600000"}})
	must(err)

	// store gives an ID to both, and says whether the set and the topic had it.
	store := func(id string) [2]bool {
		t.Helper()
		reply, err := b.CallIDs(ctx, "s", &idset.Call{Op: idset.Commit, Owner: "me", IDs: []string{id}})
		must(err)
		results, err := b.AppendRouted(ctx, topic, []record.Record{{ID: id, Value: []byte("v")}}, false)
		must(err)
		return [2]bool{len(reply.Flagged) == 0, results[0].Duplicate}
	}
	rotate := func(want ...idstore.Generation) {
		t.Helper()
		if got, err := b.RotateKey(ctx); err != nil || !slices.Equal(got, want) {
			t.Fatalf("the keys are %v, %v; want %v", got, err, want)
		}
	}
	store("0")
	rotate(2, 1)
	store("1")
	rotate(3, 2, 1)
	clock.Advance(30 * time.Minute)
	store("2")
	rotate(4, 3, 2, 1)
	if _, err := b.RotateKey(ctx); !errors.Is(err, fault.LimitReached) {
		t.Fatalf("a fifth key gives %v", err)
	}
	must(b.Close())
	b, err = brokertest.Open(cfg)
	must(err)
	for i := range 3 {
		if had := store(fmt.Sprint(i)); had != [2]bool{true, true} {
			t.Fatalf("ID %d was recognised by %v", i, had)
		}
	}
	clock.Advance(100 * time.Minute)
	for _, p := range b.LocalPartitions() {
		must(p.Machine.Maintain(ctx))
	}
	rotate(5, 4, 3)
	if had := store("2"); had != [2]bool{true, false} {
		t.Fatalf("ID 2 was recognised by %v, want only the set", had)
	}
}
