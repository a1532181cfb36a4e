package segment

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

func BenchmarkAppend(b *testing.B) {
	for _, c := range []struct{ partitions, size int }{{6, 100}, {1000, 1 << 10}, {6, 16 << 10}} {
		b.Run(fmt.Sprintf("%dB-to-%d", c.size, c.partitions), func(b *testing.B) {
			root, pool := b.TempDir(), NewPool(PoolOptions{})
			defer pool.Close()
			logs := make([]*Log, c.partitions)
			for i := range logs {
				logs[i] = New(vfs.OS(), filepath.Join(root, fmt.Sprint(i)), pool)
				defer logs[i].Close()
			}
			data := batchOf(c.size)
			b.SetBytes(int64(len(data)))
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if err := logs[i%len(logs)].Append(data, int64(i), 0, 0); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(pool.Stats().Writes)/float64(b.N), "writes/op")
		})
	}
}
