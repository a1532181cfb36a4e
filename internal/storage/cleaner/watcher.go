package cleaner

import (
	"time"

	"github.com/oncelog/oncelog/internal/storage/segment"
)

// Watcher assesses the same targets round after round, and allocates nothing for one whose
// progress is unchanged. It is for one goroutine. The zero value is ready.
type Watcher struct {
	decoded  map[string]progress // by the note that it was decoded from
	assessed int                 // in this round
	segments []segment.Info
}

// Assess is the function of that name.
func (w *Watcher) Assess(t Target, now time.Time) (Status, error) {
	w.assessed++
	note := t.Log.Note()
	p, ok := w.decoded[string(note)]
	if !ok {
		var err error
		if p, err = decodeProgress(note); err != nil {
			return Status{}, err
		}
		if w.decoded == nil {
			w.decoded = map[string]progress{}
		}
		w.decoded[string(note)] = p
	}
	w.segments = t.Log.AppendSegments(w.segments[:0])
	return planFrom(t, p, w.segments, now).Status, nil
}

// EndRound forgets the decoded notes once most of them are out of date.
func (w *Watcher) EndRound() {
	if len(w.decoded) > 2*w.assessed {
		w.decoded = nil
	}
	w.assessed = 0
}
