package cleaner

import (
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

// Target is a replica to be cleaned, as it was at one moment.
type Target struct {
	Log      *segment.Log
	Settings *settings.Topic
	Start    int64 // the log start
	Stable   int64 // the last stable offset
	// Slack is how long it may be until the target is looked at again.
	Slack time.Duration
	// Latest, if set, returns the settings as they are now.
	Latest func() *settings.Topic
	// Age, if set, returns how long ago for certain the system clock read wall, in Unix
	// nanoseconds. Without it the clock is believed.
	Age func(wall int64) time.Duration
}

// errOvertaken ends a job. What it has swapped in stays, as after a crash.
var errOvertaken = fault.New(fault.Busy, "the topic's compaction settings changed during the work; try again")

// overtaken reports whether the settings have changed to keep records that t's would remove.
func (t *Target) overtaken() bool {
	if t.Latest == nil || !t.Settings.Compact {
		return false
	}
	old, now := t.Settings, t.Latest()
	return !now.Compact || now.MinCompactionLagMs > old.MinCompactionLagMs || now.DeleteRetentionMs > old.DeleteRetentionMs
}

// Status says how far compaction has come in a replica.
type Status struct {
	// Clean is the offset below which no record is superseded by another below it.
	Clean int64
	// DirtyBytes is the size of the segments that reach past Clean.
	DirtyBytes int64
	// Overdue is how long ago max.compaction.lag.ms ended for the oldest of them, or zero.
	Overdue time.Duration
	// Due is whether Compact has work to do.
	Due bool
}

// plan is the decision on a target.
type plan struct {
	Status
	progress progress
	// limit is how far compaction may go, in the segments that are sealed.
	limit int64
	roll  bool
}

// Assess says whether and how urgently a target needs compacting. It does no I/O.
func Assess(t Target, now time.Time) (Status, error) {
	p, err := makePlan(t, now)
	return p.Status, err
}

func makePlan(t Target, now time.Time) (plan, error) {
	progress, err := loadProgress(t.Log)
	if err != nil {
		return plan{}, err
	}
	return planFrom(t, progress, t.Log.Segments(), now), nil
}

func planFrom(t Target, progress progress, segments []segment.Info, now time.Time) plan {
	s, p := t.Settings, plan{progress: progress}
	p.Clean = max(p.progress.Clean, t.Start)
	p.limit = p.Clean
	if !s.Compact {
		return p
	}

	age := t.Age
	if age == nil {
		age = ageAt(now)
	}
	minLag, maxLag := settings.Millis(s.MinCompactionLagMs), settings.Millis(s.MaxCompactionLagMs)
	// Work starts before the deadline, to have time to finish.
	startLag := max(maxLag-maxLag/5-t.Slack, 0)
	var cleanBytes, readyBytes int64
	var oldest time.Duration
	young := false
	for _, seg := range segments {
		if seg.End <= p.Clean {
			cleanBytes += seg.Bytes
			continue
		}
		p.DirtyBytes += seg.Bytes
		waited := age(seg.FirstAppend)
		oldest = max(oldest, waited)
		if seg.Active {
			// Its newest record must have left the minimum lag by the time its oldest is due.
			p.roll = waited >= min(settings.Millis(s.SegmentMs), startLag-minLag)
			continue
		}
		young = young || minLag > 0 && age(seg.LastAppend) < minLag
		if end := min(seg.End, t.Stable); !young && end > max(seg.Base, p.limit) {
			p.limit, readyBytes = end, readyBytes+seg.Bytes
		}
	}
	p.Overdue = max(oldest-maxLag, 0)

	expired := p.progress.expire(age, settings.Millis(s.DeleteRetentionMs))
	dirtyEnough := float64(readyBytes) >= s.MinCleanableDirtyRatio*float64(readyBytes+cleanBytes)
	p.Due = p.roll || expired || readyBytes > 0 && (dirtyEnough || oldest >= startLag)
	return p
}
