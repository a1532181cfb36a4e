package mirror

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/oncelog/oncelog/internal/base/retry"
)

// Limits on the bytes on their way. A source sends a first batch whole, whatever was asked for.
const (
	inFlightBytesMax = 32 << 20 // on a node
	pendingBytesMax  = 8 << 20  // being stored in one partition, so that a slow one leaves room for the others
	fetchBytesMax    = 8 << 20
	stretchBytesMax  = 4 << 20 // of one partition in a fetch
	// fetchBytesIdle is asked for while the source has little. It is counted only once
	// it has arrived, since fetches that wait for records would otherwise use up the budget.
	fetchBytesIdle = 256 << 10
)

// A hold is some of a node's budget of bytes in flight.
type hold struct {
	of    *semaphore.Weighted
	bytes int
}

// cover makes the hold at least n bytes, or the whole budget if that is less.
func (h *hold) cover(ctx context.Context, n int) error {
	if n = min(n, inFlightBytesMax); n <= h.bytes {
		return nil
	}
	h.release()
	err := h.of.Acquire(ctx, int64(n))
	if err == nil {
		h.bytes = n
	}
	return err
}

// split moves up to n bytes to a hold of their own.
func (h *hold) split(n int) hold {
	n = min(n, h.bytes)
	h.bytes -= n
	return hold{h.of, n}
}

func (h *hold) release() {
	h.of.Release(int64(h.bytes))
	h.bytes = 0
}

// A throttle goes into debt for what was fetched, and the next fetch waits until that is paid.
type throttle struct {
	mu   sync.Mutex
	debt float64
	at   time.Time
}

// charge adds to the debt, and returns how long it takes to pay at a rate. Zero is no limit.
func (t *throttle) charge(bytes int, rate int64) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if rate == 0 {
		t.debt = 0
		return 0
	}
	now := time.Now()
	t.debt, t.at = max(t.debt-now.Sub(t.at).Seconds()*float64(rate), 0)+float64(bytes), now
	return time.Duration(t.debt / float64(rate) * float64(time.Second))
}

// wait returns once nothing is owed. The rate may change meanwhile.
func (t *throttle) wait(ctx context.Context, rate func() int64) error {
	for {
		owed := t.charge(0, rate())
		if owed <= 0 {
			return ctx.Err()
		}
		if err := retry.Sleep(ctx, min(owed, lookInterval)); err != nil {
			return err
		}
	}
}

// A meter averages how fast a partition is copied, and how fast its lag falls.
type meter struct {
	bytesPerSecond, gain float64

	since, at  time.Time
	bytes, lag int64
}

const meterMemory = 5 * time.Second

// sample takes the bytes copied in all, and the present lag.
func (m *meter) sample(now time.Time, bytes, lag int64) {
	switch elapsed := now.Sub(m.at).Seconds(); {
	case m.at.IsZero():
		m.since = now
	case elapsed < lookInterval.Seconds()/2:
		return
	default:
		// Until the memory has filled, it is the plain mean.
		weight := max(1-math.Exp(-elapsed/meterMemory.Seconds()), elapsed/now.Sub(m.since).Seconds())
		m.bytesPerSecond += weight * (float64(bytes-m.bytes)/elapsed - m.bytesPerSecond)
		m.gain += weight * (float64(m.lag-lag)/elapsed - m.gain)
	}
	m.at, m.bytes, m.lag = now, bytes, lag
}
