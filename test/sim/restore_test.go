package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func TestNoRestoreGivesOutAnIDAgain(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		fs := memfs.New()
		given := map[any]string{}
		// use takes an ID of each kind from the store in dir, and backs it up in between if it is the first.
		use := func(dir string) {
			b, err := brokertest.Open(brokertest.Config{FS: fs, Dir: dir})
			w.check(err)
			defer b.Close()
			if len(given) == 0 {
				_, err = b.InitTxnProducer(ctx, "x", time.Minute, nil)
				w.check(err)
				_, err = backup.Store(ctx, fs, "backup", b.Backup)
				w.check(err)
				w.check(b.Close())
				b, err = brokertest.Open(brokertest.Config{FS: fs, Dir: dir}) // It takes a new block of producer IDs.
				w.check(err)
				defer b.Close()
			}
			plain, err := b.InitIdempotentProducer(ctx)
			w.check(err)
			transactional, err := b.InitTxnProducer(ctx, "x", time.Minute, nil)
			w.check(err)
			_, _, err = b.CreateTopic(ctx, broker.NewTopic{Name: "t", Partitions: 1, Replicas: 1})
			w.check(err)
			for _, id := range []any{plain, transactional, b.View().Topics.Get("t").Partitions[0]} {
				if first, twice := given[id]; twice {
					w.t.Errorf("%s and %s both gave out %T %v", first, dir, id, id)
				}
				given[id] = dir
			}
		}
		use("original")
		for _, dir := range []string{"restored", "restored-again"} {
			_, err := backup.Restore(fs, "backup", dir, func(int64) error { return nil })
			w.check(err)
			use(dir)
		}
	})
}

// A reader keeps its position outside the store, which is restored from one backup again and again.
func TestAPositionFromBeforeARestoreSkipsNothing(t *testing.T) {
	simulate(t, votersOnly, func(w *world) {
		fs, position := memfs.New(), int64(0)
		for life, dir := range []string{"original", "restored", "restored-again"} {
			if life > 0 {
				time.Sleep(time.Second)
				_, err := backup.Restore(fs, "backup", dir, func(int64) error { return nil })
				w.check(err)
			}
			b, err := brokertest.Open(brokertest.Config{FS: fs, Dir: dir})
			w.check(err)
			defer b.Close()
			if life == 0 {
				_, _, err = b.CreateTopic(ctx, broker.NewTopic{Name: "t", Partitions: 1, Replicas: 1, Settings: compacted})
				w.check(err)
			}
			topic := b.View().Topics.Get("t")
			part := broker.PartitionsOf(topic)[0]
			machine := b.Driver().Replica(part.Shard).Machine().(*partition.Partition)
			read := func() (values []string) {
				for {
					reply, err := machine.Read(ctx, &partition.ReadRequest{From: position, To: -1})
					if w.check(err); len(reply.Records) == 0 {
						return values
					}
					for _, r := range reply.Records {
						values, position = append(values, string(r.Value)), r.Offset+1
					}
				}
			}
			if early := read(); len(early) > 0 {
				w.t.Errorf("%s gave %v before any write", dir, early)
			}
			written := []string{dir + "-1", dir + "-2", dir + "-3"}
			for i, value := range written {
				_, err := b.Append(ctx, part, &partition.AppendRequest{Records: []record.Record{{Key: []byte("k"), Value: []byte(value)}}})
				if w.check(err); life == 0 && i == 0 {
					_, err = backup.Store(ctx, fs, "backup", b.Backup)
					w.check(err)
				}
			}
			if got := read(); !slices.Equal(got, written) {
				w.t.Errorf("in %s the reader got %v", dir, got)
			}
			_, err = b.Clean(ctx, topic, false)
			if w.check(err); len(w.read(&process{Broker: b}, part).records) != 1 {
				w.t.Errorf("compaction in %s left more than the last value", dir)
			}
		}
	})
}
