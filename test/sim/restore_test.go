package sim

import (
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/broker"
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
