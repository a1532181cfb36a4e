package single_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/engine/single"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

// sink is a machine that costs nothing, so that what is measured is the driver.
type sink struct{ shardtest.List }

func (*sink) Restore([]byte) error            { return nil }
func (*sink) Apply(*shard.Entry) (any, error) { return nil, nil }
func (*sink) Checkpoint() (*shard.Checkpoint, error) {
	return &shard.Checkpoint{Sync: func() ([]byte, error) { return nil, nil }}, nil
}

type signal chan error

func (s signal) Complete(_ any, err error) { s <- err }

func openSink(t testing.TB, dir string) (*single.Driver, shard.Replica) {
	s, err := single.Open(engine.Config{Dir: dir, Factory: func(shard.Env) (shard.Machine, error) { return new(sink), nil }})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	must(t, s.Start(ctx, shard.Spec{ID: 2}))
	return s, s.Replica(2)
}

func TestAProposalAllocatesNothing(t *testing.T) {
	s, r := openSink(t, t.TempDir())
	data, done := make([]byte, 100), make(signal, 200)
	perGroup := testing.AllocsPerRun(10, func() {
		for range cap(done) {
			r.Propose(ctx, 1, data, data, done)
		}
		s.Commit()
		for range cap(done) {
			must(t, <-done)
		}
	})
	if perGroup > 20 {
		t.Fatalf("%v allocations for a group of %d", perGroup, cap(done))
	}
}

func BenchmarkCommit(b *testing.B) {
	for _, c := range []struct{ writers, bytes int }{{1, 100}, {64, 100}, {30, 16 << 10}, {1, 110 << 10}, {8, 512 << 10}} {
		b.Run(fmt.Sprintf("%dx%dB", c.writers, c.bytes), func(b *testing.B) {
			s, r := openSink(b, b.TempDir())
			data := make([]byte, c.bytes)
			b.SetBytes(int64(c.bytes))
			b.ReportAllocs()
			b.ResetTimer()
			var wg sync.WaitGroup
			for range c.writers {
				wg.Go(func() {
					done := make(signal, 1)
					for range b.N/c.writers + 1 {
						r.Propose(ctx, 1, nil, data, done)
						s.Commit()
						if err := <-done; err != nil {
							b.Error(err)
						}
					}
				})
			}
			wg.Wait()
			stats := s.Stats()
			b.ReportMetric(float64(stats.Entries)/float64(stats.Journal.Commits), "entries/sync")
		})
	}
}

func BenchmarkOpenWriteClose(b *testing.B) {
	for b.Loop() {
		s, _ := openSink(b, b.TempDir())
		_, err := s.Send(ctx, 2, shardtest.Add, new("x"))
		must(b, err)
		must(b, s.Close())
	}
}
