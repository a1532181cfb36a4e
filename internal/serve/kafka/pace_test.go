package kafka

import (
	"testing"
	"time"
)

// pacedShare runs a client for a minute, and returns the share of that time that it was paced.
// records says how many it sends in a gap between commits.
func pacedShare(unpacedGap time.Duration, overlapped bool, records func(gap time.Duration) int) float64 {
	var p pacer
	var paced time.Duration
	for now, gap := time.Hour, unpacedGap; now < time.Hour+time.Minute; now += gap {
		pause := p.committed(now, records(gap), overlapped)
		if gap = unpacedGap; pause {
			gap = max(gap, 2*pacePause)
			paced += gap
		}
	}
	return paced.Seconds() / time.Minute.Seconds()
}

func TestOnlyAStreamThatKeepsItsRateIsPaced(t *testing.T) {
	const quick = 200 * time.Microsecond
	stream := func(gap time.Duration) int { return int(gap / (100 * time.Microsecond)) }
	waitsForReplies := func(time.Duration) int { return 4 }
	for name, c := range map[string]struct{ got, least, most float64 }{
		"a stream":               {pacedShare(quick, true, stream), 0.95, 1},
		"a stream that batches":  {pacedShare(700*time.Microsecond, true, stream), 0, 0},
		"large batches":          {pacedShare(quick, true, func(gap time.Duration) int { return 100 * stream(gap) }), 0, 0},
		"one request at a time":  {pacedShare(quick, false, waitsForReplies), 0, 0},
		"four writers that wait": {pacedShare(quick, true, waitsForReplies), 0, 0.01},
	} {
		if c.got < c.least || c.got > c.most {
			t.Errorf("%s is paced for %.3f of the time, want %v to %v", name, c.got, c.least, c.most)
		}
	}
}
