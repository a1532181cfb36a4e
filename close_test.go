package oncelog_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/oncelog/oncelog"
)

func drain(records iter.Seq2[oncelog.Record, error]) (n int64, err error) {
	for _, err := range records {
		if err != nil {
			return n, err
		}
		n++
	}
	return n, nil
}

func TestCallsThatRaceCloseSucceedOrSayClosed(t *testing.T) {
	ctx, dir := context.Background(), t.TempDir()
	var acknowledged atomic.Int64
	for round := range 8 {
		store := openStore(t, dir)
		kept := must(store.EnsureTopic(ctx, "kept", oncelog.TopicOptions{Partitions: 2}))
		if n := must(drain(kept.Read(ctx))); n != acknowledged.Load() {
			t.Fatalf("round %d: %d records were acknowledged, and %d are stored", round, acknowledged.Load(), n)
		}
		cut := must(store.EnsureTopic(ctx, "cut", oncelog.TopicOptions{Partitions: 2, SegmentBytes: 100}))
		count := func(results []oncelog.Result, err error) error {
			acknowledged.Add(int64(len(results)))
			return err
		}
		one := valueRecords("v")
		calls := map[string]func(i int) error{
			"Append":      func(int) error { return count(kept.Append(ctx, one...)) },
			"AppendAsync": func(int) error { return count(kept.Partition(0).AppendAsync(one...).Wait(ctx)) },
			"Read":        func(int) error { _, err := drain(kept.Read(ctx, oncelog.Last(3))); return err },
			"ReadTime":    func(int) error { _, err := drain(kept.Read(ctx, oncelog.FromTime(one[0].Time))); return err },
			"Follow":      func(int) error { _, err := drain(kept.Read(ctx, oncelog.Follow())); return err },
			"Alter":       func(i int) error { return cut.Alter(ctx, map[string]string{"retention.bytes": fmt.Sprint(i + 1)}) },
			"Trim":        func(int) error { _, err := cut.Partition(0).Trim(ctx); return err },
			"Truncate": func(int) error {
				results, err := cut.Partition(0).Append(ctx, one...)
				if err != nil {
					return err
				}
				return cut.Partition(0).TruncateBefore(ctx, results[0].Offset)
			},
			"OpenWriter": func(int) error {
				w, err := cut.Partition(1).OpenWriter(ctx)
				if err != nil {
					return err
				}
				return w.Close()
			},
			"DeleteTopic": func(int) error {
				if _, err := store.EnsureTopic(ctx, "brief", oncelog.TopicOptions{}); err != nil {
					return err
				}
				return store.DeleteTopic(ctx, "brief")
			},
		}
		var callers sync.WaitGroup
		var made atomic.Int64
		for name, call := range calls {
			callers.Go(func() {
				for i := 0; ; i++ {
					err := call(i)
					if err == nil && made.Add(1) == int64(1+40*round) {
						callers.Go(func() { check(store.Close()) })
					}
					if err != nil && !errors.Is(err, oncelog.ErrClosed) {
						t.Errorf("round %d: %s: %v", round, name, err)
					}
					if err != nil {
						return
					}
				}
			})
		}
		callers.Wait()
	}
}
