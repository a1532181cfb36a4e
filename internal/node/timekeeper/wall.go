package timekeeper

import (
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// When returns the time at which a shard's clock, which now reads now, read then. It adds
// the downtime that a shard's clock leaves out.
func (k *Timekeeper) When(now, then shard.Time) time.Time {
	age := max(int64(now-then), 0)
	if k.cfg.Member { // Its shards' clocks run on while it is down.
		wall, _ := k.Read()
		return time.Unix(0, wall-age)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.advance()
	steady, skew := k.history.Steady-age, k.history.Spans[0].Skew
	for _, s := range slices.Backward(k.history.Spans) {
		// An ID's time is rounded up to the millisecond, which may take it past its span's end.
		if s.From-s.Skew < steady-int64(time.Millisecond) {
			skew = s.Skew
			break
		}
	}
	return time.Unix(0, steady+skew)
}
