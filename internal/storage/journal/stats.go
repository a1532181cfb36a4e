package journal

import (
	"math/bits"
	"sync"
	"time"
)

// CommitBuckets is the number of buckets in the histogram of commit times.
const CommitBuckets = 20

const firstBucketBound = 16 * time.Microsecond

// CommitBucketBound returns the time below which a commit counts in bucket i or an
// earlier one. The last bucket also takes every slower commit.
func CommitBucketBound(i int) time.Duration { return firstBucketBound << i }

// Stats describes a journal. Its counts start at Open.
type Stats struct {
	Commits      uint64 // writes, each with its sync
	WrittenBytes uint64 // of records
	CommitTime   time.Duration
	CommitCounts [CommitBuckets]uint64 // not cumulative

	LiveBytes int64 // what a restart would replay
	DiskBytes int64 // all the files, free ones and checkpoints included
	Files     int
}

type counters struct {
	mu sync.Mutex
	Stats
}

func (c *counters) commit(bytes int, took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Commits++
	c.WrittenBytes += uint64(bytes)
	c.CommitTime += took
	c.CommitCounts[min(bits.Len64(uint64(took/firstBucketBound)), CommitBuckets-1)]++
}

// Stats returns the journal's figures now.
func (j *Journal) Stats() Stats {
	j.counters.mu.Lock()
	s := j.counters.Stats
	j.counters.mu.Unlock()
	s.LiveBytes = j.LiveBytes()
	s.DiskBytes = j.checkpoints.fileBytes.Load()
	j.pool.all(func(f *file) {
		s.Files++
		s.DiskBytes += f.size
	})
	return s
}
