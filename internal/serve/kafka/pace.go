package kafka

import "time"

const (
	// A paced connection is left unread for pacePause after each commit. On an idle
	// node the runtime's timers stretch that to about a millisecond.
	pacePause = 500 * time.Microsecond
	// paceWindow is how long a rate is measured for, and paceTerm how long pacing lasts
	// before the rate without it is measured again.
	paceWindow = 30 * time.Millisecond
	paceTerm   = time.Second
	// Pacing ends if the client falls below this share of its rate, and then rests for
	// four times as long as the last time.
	paceShareMin = 0.8
	paceRestMin  = 50 * time.Millisecond
	paceRestMax  = 30 * time.Second
	// A client with more records than this in each commit batches well enough by itself.
	unbatchedRecordsMax = 16
)

// pacer gathers the requests of a client that streams records without batching them. Each
// would otherwise have its own sync and wake-ups, which take more than twice the CPU, and
// where that has a quota, stall the node. A client that waits for its replies before it
// sends more would only be slowed, so pacing stays only while the client's rate holds.
type pacer struct {
	pacing   bool
	unpaced  float64       // records a second just before pacing began
	rest     time.Duration // the last one's length
	restEnds time.Duration

	// Since pacing began or, without it, since the last window.
	began                        time.Duration
	commits, overlapped, records int
}

// committed counts a commit made at an uptime, and reports whether to pause before the next
// read. overlapped says that the client had more than one request unanswered.
func (p *pacer) committed(now time.Duration, records int, overlapped bool) bool {
	p.commits, p.records = p.commits+1, p.records+records
	if overlapped {
		p.overlapped++
	}
	span := now - p.began
	if span < paceWindow {
		return p.pacing
	}
	switch rate := float64(p.records) / span.Seconds(); {
	case !p.pacing:
		p.pacing, p.unpaced = p.streams(span) && now >= p.restEnds, rate
	case rate < paceShareMin*p.unpaced:
		p.pacing, p.rest = false, min(max(4*p.rest, paceRestMin), paceRestMax)
		p.restEnds = now + p.rest
	case span >= paceTerm:
		p.pacing, p.rest = false, 0
	default:
		return true
	}
	p.began, p.commits, p.overlapped, p.records = now, 0, 0, 0
	return p.pacing
}

// streams reports whether commits came often and small, and not always after the last reply.
func (p *pacer) streams(span time.Duration) bool {
	return p.commits >= int(span/pacePause) && p.records <= unbatchedRecordsMax*p.commits && p.overlapped >= p.commits/16
}
