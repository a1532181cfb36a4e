package segment

import (
	"errors"

	"github.com/oncelog/oncelog/internal/storage/batch"
)

// Found is a data record that a search by time has found.
type Found struct {
	Offset      int64
	Time        batch.Time
	LeaderEpoch int32
}

var errFound = errors.New("found")

// SeekTime returns the first data record in [from, to) whose time is t or later.
// Markers never match: their times are the broker's, not those of events.
func (l *Log) SeekTime(t batch.Time, from, to int64) (found Found, ok bool, err error) {
	for from < to {
		var end int64
		if from, end, err = l.skipOlder(t.Millis, from, to); err != nil {
			return Found{}, false, err
		}
		err = l.scanRecords(from, min(end, to), &t.Millis, func(f Found) error {
			if found = f; !f.Time.Before(t) {
				return errFound
			}
			return nil
		})
		if errors.Is(err, errFound) {
			return found, true, nil
		} else if err != nil {
			return Found{}, false, err
		}
		from = end
	}
	return Found{}, false, nil
}

// skipOlder returns the next stretch of one segment, at or past from, that may have a record
// as new as millis. It is empty, and at to, if there is none.
func (l *Log) skipOlder(millis, from, to int64) (start, end int64, err error) {
	err = l.consistently(false, func() error {
		start, end = to, to
		var v view
		l.mu.Lock()
		for _, s := range l.segments[l.find(from):] {
			if s.End.MaxTimestamp >= millis {
				v = l.fileView(s)
				break
			}
		}
		err := l.err
		l.mu.Unlock()
		if v.segment == nil || err != nil {
			return err
		}
		at, _, err := v.search(func(m Mark) bool { return m.MaxTimestamp < millis })
		start, end = max(from, at.Offset), v.End.Offset
		return err
	})
	return start, end, err
}

// scanRecords visits the data records in [from, to) of the batches that reach *minMillis,
// which visit may raise.
func (l *Log) scanRecords(from, to int64, minMillis *int64, visit func(Found) error) error {
	var it batch.Iter
	defer it.Close()
	return l.Scan(from, to, func(b batch.Batch) error {
		if b.Control() || b.MaxTimestamp() < *minMillis {
			return nil
		}
		for it.Reset(b); it.Next() && it.Offset < to; {
			if it.Offset < from {
				continue
			}
			if err := visit(Found{Offset: it.Offset, Time: it.Time, LeaderEpoch: b.LeaderEpoch()}); err != nil {
				return err
			}
		}
		return it.Err()
	})
}

// MaxTime returns the first data record in [from, to) that has the highest millisecond timestamp.
func (l *Log) MaxTime(from, to int64) (found Found, ok bool, err error) {
	var newest int64 = noTimestamp
	l.mu.Lock()
	for _, s := range l.segments[l.find(from):] {
		if s.Base < to {
			newest = max(newest, s.End.MaxTimestamp)
		}
	}
	l.mu.Unlock()
	if found, ok, err = l.SeekTime(batch.Time{Millis: newest}, from, to); ok || err != nil {
		return found, ok, err
	}

	// The segments' newest record lies outside the range, so the indexes are no help.
	newest = noTimestamp
	err = l.scanRecords(from, to, &newest, func(f Found) error {
		if !ok || f.Time.Millis > newest {
			found, ok, newest = f, true, f.Time.Millis
		}
		return nil
	})
	return found, ok && err == nil, err
}
