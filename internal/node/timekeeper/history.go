package timekeeper

import (
	"slices"
	"time"
)

const (
	// spansMax bounds a history. Dropping a span makes what was stored in it seem younger.
	spansMax = 256
	// doubtFor is how long a far jump counts for nothing, even if later runs bear it out.
	doubtFor = 12 * time.Hour
)

// span is a time in which the system clock did not jump. All are nanoseconds.
type span struct {
	// From and To are its first and last readings of the system clock.
	From int64 `cbor:"1,keyasint"`
	To   int64 `cbor:"2,keyasint"`
	// Skew is the system clock less the steady one.
	Skew int64 `cbor:"3,keyasint,omitempty"`
}

// history is what a node knows of its clock. It has at least one span.
type history struct {
	Spans  []span `cbor:"1,keyasint"`
	Steady int64  `cbor:"2,keyasint"`
	// Rooted is whether the first span's clock is believed for the times before it.
	Rooted bool `cbor:"3,keyasint,omitempty"`
	// Agreed is the skew when a majority last agreed on the time, if one ever has.
	Agreed *int64 `cbor:"4,keyasint,omitempty"`
}

func newHistory(wall int64, rooted bool) history {
	return history{Spans: []span{{From: wall, To: wall}}, Steady: wall, Rooted: rooted}
}

func near(a, b int64) bool { return time.Duration(a-b).Abs() <= Tolerance }

func (h *history) last() *span { return &h.Spans[len(h.Spans)-1] }

// wall is what the system clock reads unless it has jumped.
func (h *history) wall() int64 { return h.Steady + h.last().Skew }

// skew returns the skew of span i, or of the nearest that there is.
func (h *history) skew(i int) int64 { return h.Spans[min(max(i, 0), len(h.Spans)-1)].Skew }

// restart counts as much of the downtime as is safe, given the first reading of a run.
func (h *history) restart(wall int64) {
	gap, n := wall-h.wall(), len(h.Spans)-1
	switch {
	case gap <= int64(Tolerance):
		h.Steady += max(gap, 0)
	case h.skew(n) > h.skew(n-1):
		// Long stops are this store's habit, and its locks must lapse even if it runs only for moments.
		h.Steady += int64(Tolerance)
		h.begin(wall)
	default:
		h.begin(wall)
	}
}

// observe takes a reading of the system clock, and returns how far it has jumped.
func (h *history) observe(wall int64) (jump time.Duration) {
	s, expected := h.last(), h.wall()
	if near(wall, expected) {
		s.From, s.To = min(s.From, wall), max(s.To, wall, expected)
		return 0
	}
	s.To = max(s.To, expected)
	h.begin(wall)
	return time.Duration(wall - expected)
}

func (h *history) begin(wall int64) {
	all := append(h.Spans, span{From: wall, To: wall, Skew: wall - h.Steady})
	if len(all) > spansMax {
		// Drop the one whose neighbours are closest, so that the rest stay evenly spread.
		// A span next to a jump back is the only record of a wrong clock, so it goes last.
		best, width := 1, int64(-1)
		for i := 1; i < len(all)-3; i++ {
			ordinary := all[i-1].To <= all[i].From && all[i].To <= all[i+1].From
			if w := all[i+1].From - all[i-1].To; ordinary && (width < 0 || w < width) {
				best, width = i, w
			}
		}
		all = slices.Delete(all, best, best+1)
	}
	h.Spans = all
}

// locate returns the latest span and steady time at which the system clock may have read wall.
func (h *history) locate(wall int64) (i int, steady int64) {
	n := len(h.Spans) - 1
	for i := n; i >= 0; i-- {
		s := h.Spans[i]
		switch {
		case wall > s.To+int64(unsavedMax):
		case wall > s.To && i == n:
			return n, h.Steady
		case wall > s.To: // A crash cut the span short.
			return i + 1, h.Spans[i+1].From - h.Spans[i+1].Skew
		case wall >= s.From, i == 0 && h.Rooted:
			return i, min(wall-s.Skew, h.Steady)
		case i == 0, near(wall, s.From), wall > max(h.Spans[i-1].To, h.Spans[max(i-2, 0)].To) && wall < h.wall():
			return i, s.From - s.Skew // Another node read it while this one was down.
		}
	}
	return n, h.Steady
}

// certainSkew returns the skew without the jumps that are still in doubt.
func (h *history) certainSkew() int64 {
	n := len(h.Spans) - 1
	skew := min(h.skew(n), h.skew(n-1))
	for i := n; i > 0 && h.wall()-h.Spans[i].From < int64(doubtFor); i-- {
		if h.skew(i)-h.skew(i-1) > int64(farJump) {
			skew = min(skew, h.skew(i-1))
		}
	}
	return skew
}

// downtime returns how long the node has been down since span i, even if its clock was behind then.
func (h *history) downtime(i int, certainSkew int64) int64 {
	return max(certainSkew-max(h.skew(i-1), h.skew(i), h.skew(i+1)), 0)
}

// cutoff returns the latest steady time such that all until then is at least age old.
func (h *history) cutoff(age time.Duration) int64 {
	cutoff, skew := h.Steady-int64(age), h.certainSkew()
	for i, s := range h.Spans[:len(h.Spans)-1] {
		// The next span may begin at the moment that this one ends, and IDs' times are in milliseconds.
		next := h.Spans[i+1]
		end := min(s.To-s.Skew+int64(Tolerance/2), next.From-next.Skew-int64(time.Millisecond))
		limit := h.Steady - int64(age) + h.downtime(i, skew)
		if limit >= s.From-s.Skew || i == 0 {
			cutoff = max(cutoff, min(end, limit))
		}
	}
	return cutoff
}
