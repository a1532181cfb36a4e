package cleaner

import (
	"fmt"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

// passEndsMax bounds the stored progress. Beyond it two pass ends become one, which
// keeps some tombstones a little longer.
const passEndsMax = 64

// progress is what the cleaner has done to a log. It is the log's note.
type progress struct {
	// Clean is the offset below which no record is superseded by another below it.
	Clean int64 `cbor:"1,keyasint,omitempty"`
	// Expired is the offset below which tombstones and markers have been kept long enough.
	Expired  int64     `cbor:"2,keyasint,omitempty"`
	PassEnds []passEnd `cbor:"3,keyasint,omitempty"`
	// Dropped is one past the last tombstone or marker that has been dropped.
	Dropped int64 `cbor:"4,keyasint,omitempty"`
}

// passEnd says when a pass finished that had seen every tombstone and marker below End.
type passEnd struct {
	End int64 `cbor:"1,keyasint"`
	At  int64 `cbor:"2,keyasint"` // Unix nanoseconds
	// Tombstones is whether it met new ones. Markers alone are not worth a pass of their own.
	Tombstones bool `cbor:"3,keyasint,omitempty"`
}

func loadProgress(log *segment.Log) (progress, error) { return decodeProgress(log.Note()) }

func decodeProgress(note []byte) (p progress, err error) {
	if len(note) > 0 {
		if err := shard.Unmarshal(note, &p); err != nil {
			return p, fmt.Errorf("read the cleaner's progress: %w", err)
		}
	}
	return p, nil
}

func (p *progress) store(log *segment.Log) error {
	note, err := shard.Marshal(p)
	if err == nil {
		log.SetNote(note)
	}
	return err
}

// expire folds into Expired the pass ends that are older than retention, and reports
// whether there were tombstones among them.
func (p *progress) expire(age func(int64) time.Duration, retention time.Duration) (tombstones bool) {
	for len(p.PassEnds) > 0 && age(p.PassEnds[0].At) >= retention {
		tombstones = tombstones || p.PassEnds[0].Tombstones
		p.Expired, p.PassEnds = p.PassEnds[0].End, p.PassEnds[1:]
	}
	return tombstones
}

func (p *progress) recordPass(s passEnd) {
	all := append(p.PassEnds, s)
	if len(all) > passEndsMax {
		// Drop the one whose neighbours are closest in time, so that the rest stay evenly spread.
		best := 1
		for i := 2; i < len(all)-1; i++ {
			if all[i+1].At-all[i-1].At < all[best+1].At-all[best-1].At {
				best = i
			}
		}
		all[best+1].Tombstones = all[best+1].Tombstones || all[best].Tombstones
		all = slices.Delete(all, best, best+1)
	}
	p.PassEnds = all
}

func ageAt(now time.Time) func(int64) time.Duration {
	return func(since int64) time.Duration { return time.Duration(now.UnixNano() - since) }
}

// DroppedBy returns one past the last tombstone or marker that compaction has dropped from
// the log with this note. A follower that ends below it needs a whole copy: with only the rest,
// it would keep deleted keys and open transactions. It rises before the records go, so take
// the note after reading them.
func DroppedBy(note []byte) (int64, error) {
	p, err := decodeProgress(note)
	return p.Dropped, err
}
