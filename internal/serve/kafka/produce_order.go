package kafka

import (
	"hash/maphash"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

const (
	// unstoredMax is how many pairs of producer and partition a connection follows. Past it,
	// a producer that is new to a partition must start at sequence 0.
	unstoredMax = produceEntriesMax
	// unstoredFor is how long a refused batch holds back those after it. They were sent
	// before the refusal arrived, and by then the batch may be stored through another node.
	unstoredFor = 5 * time.Minute
)

// unstored holds, for each idempotent producer and partition, the oldest batch on a connection
// that is not known to be stored. It sees every refusal, wherever that was made, so it can
// tell a partition which batches must not be a producer's first. The zero value is ready.
type unstored struct {
	mu      sync.Mutex
	oldest  map[stream]unstoredBatch
	sweptAt time.Duration
}

// stream is a hash of a topic, a partition, and a producer's ID and epoch. Zero is none.
type stream uint64

type unstoredBatch struct {
	sequence int32
	arrived  time.Duration
}

var streamSeed = maphash.MakeSeed()

// sent notes a batch as it arrives, and returns its stream and its place there. topic is a name or an ID.
func (u *unstored) sent(topic []byte, index int32, records []byte, now time.Duration) (stream, partition.Place) {
	b := batch.Batch(records)
	if batch.CheckHeader(records) != nil || b.ProducerID() < 0 {
		return 0, partition.Oldest
	}
	s := stream(maphash.Comparable(streamSeed, [...]int64{
		int64(maphash.Bytes(streamSeed, topic)), int64(index), b.ProducerID(), int64(b.ProducerEpoch())}) | 1)

	u.mu.Lock()
	defer u.mu.Unlock()
	place := partition.OldestHere
	switch oldest, known := u.oldest[s]; {
	case !known && !u.makeRoom(now):
		return 0, partition.Behind
	case !known || now-oldest.arrived > unstoredFor:
	case b.BaseSequence() == oldest.sequence:
		place = partition.Oldest // A producer retries in order.
	case (b.BaseSequence()-oldest.sequence)&math.MaxInt32 < math.MaxInt32/2: // Sequences wrap.
		return s, partition.Behind
	}
	u.oldest[s] = unstoredBatch{sequence: b.BaseSequence(), arrived: now}
	return s, place
}

func (u *unstored) makeRoom(now time.Duration) bool {
	if u.oldest == nil {
		u.oldest = map[stream]unstoredBatch{}
	}
	if len(u.oldest) >= unstoredMax && now-u.sweptAt > time.Second {
		u.sweptAt = now
		maps.DeleteFunc(u.oldest, func(_ stream, b unstoredBatch) bool { return now-b.arrived > unstoredFor })
	}
	return len(u.oldest) < unstoredMax
}

// stored notes that the partition has taken a batch of s, and so keeps its order from here on.
// It may run on any goroutine.
func (u *unstored) stored(s stream) {
	if s == 0 {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.oldest, s)
}
