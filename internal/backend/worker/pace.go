package worker

import "time"

const (
	// aheadMax and aheadBytesMax bound the jobs that are received ahead of the workers.
	aheadMax, aheadBytesMax = 1000, 16 << 20
	// The horizon is how much work is received ahead. It is two round trips, within these bounds.
	horizonMin, horizonMax = 20 * time.Millisecond, 250 * time.Millisecond
	// A job that has waited for a worker for this many horizons is released.
	patience = 4
	// smoothing is the inverse of the newest sample's weight in a mean.
	smoothing = 8
)

// pace works out how many jobs to receive ahead of the workers, from how long jobs and calls take.
type pace struct {
	jobTime, roundTrip time.Duration
	// proven counts the jobs that have finished since the last surprise. No more than that are
	// received ahead, so the number doubles with each round for as long as jobs stay short.
	proven int
}

func blend(mean, sample time.Duration) time.Duration {
	if mean == 0 {
		return max(sample, 1)
	}
	return max(mean+(sample-mean)/smoothing, 1)
}

func (p *pace) finished(took time.Duration) {
	p.jobTime, p.proven = blend(p.jobTime, took), min(p.proven+1, aheadMax)
}

func (p *pace) answered(took time.Duration) { p.roundTrip = blend(p.roundTrip, min(took, horizonMax)) }

func (p *pace) surprised() { p.proven = 0 }

func (p *pace) horizon() time.Duration { return min(max(2*p.roundTrip, horizonMin), horizonMax) }

func (p *pace) ahead(workers int) int {
	if p.proven == 0 || p.jobTime > p.horizon() {
		return 0
	}
	return int(min(time.Duration(workers)*p.horizon()/p.jobTime, time.Duration(p.proven)))
}
