package segment

import (
	"errors"
	"fmt"
	"slices"

	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

const rewriteBufferBytes = 512 << 10

// ErrStale means that the segments to be rewritten have been dropped or replaced meanwhile.
var ErrStale = errors.New("the segments are no longer in the log")

// Rewrite builds one segment to replace a run of sealed ones. It ends with Commit or Discard.
type Rewrite struct {
	log     *Log
	inputs  []Info
	out     *segment
	pending []byte
	resets  uint64 // the log's, when it began
	done    bool
}

// Rewrite begins to replace inputs, which are adjacent sealed segments as Segments
// described them. The new segment must stay under 2 GiB.
func (l *Log) Rewrite(inputs []Info) (*Rewrite, error) {
	l.rewriteMu.Lock()
	defer l.rewriteMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, err := l.indexOf(inputs); err != nil {
		return nil, err
	}
	l.generation++
	out := l.newSegment(newMeta(inputs[0].Base, l.generation, l.pool.opts.MarkInterval))
	return &Rewrite{log: l, inputs: slices.Clone(inputs), out: out, resets: l.resets}, nil
}

// disownRewrites keeps the rewrites under way from touching the directory again, since it
// is about to be deleted or replaced, and their files' names may then be another's.
func (l *Log) disownRewrites() {
	l.rewriteMu.Lock()
	defer l.rewriteMu.Unlock()
	l.resets++
}

// whileOwned calls change, unless the rewrite has been disowned.
func (w *Rewrite) whileOwned(change func() error) error {
	w.log.rewriteMu.Lock()
	defer w.log.rewriteMu.Unlock()
	if w.resets != w.log.resets {
		return ErrStale
	}
	return change()
}

// Extend adds the segment that follows the inputs to them.
func (w *Rewrite) Extend(next Info) { w.inputs = append(w.inputs, next) }

// Size is the bytes appended so far.
func (w *Rewrite) Size() int64 { return w.out.End.Pos }

// indexOf returns where the run of sealed segments starts.
func (l *Log) indexOf(run []Info) (int, error) {
	if l.err != nil {
		return 0, l.err
	}
	i := l.find(run[0].Base)
	same := func(s *segment, info Info) bool {
		return s.Base == info.Base && s.Generation == info.Generation && s.End.Offset == info.End && !s.Active
	}
	if !slices.EqualFunc(l.segments[i:min(i+len(run), len(l.segments))], run, same) {
		return 0, ErrStale
	}
	return i, nil
}

// Append copies b, with the offsets that it has, to the new segment.
func (w *Rewrite) Append(b batch.Batch) error {
	if err := checkNext(b, b.BaseOffset(), w.out.End.Offset); err != nil {
		return fmt.Errorf("write %s: %w", w.out.log.path, err)
	}
	if end := w.inputs[len(w.inputs)-1].End; b.NextOffset() > end {
		return fmt.Errorf("write %s: offset %d is beyond the segments that it replaces", w.out.log.path, b.LastOffset())
	}
	w.pending = append(w.pending, b...)
	w.out.add(b)
	if len(w.pending) < rewriteBufferBytes {
		return nil
	}
	return w.flush()
}

// AppendAbort indexes an aborted transaction whose marker has just been appended.
func (w *Rewrite) AppendAbort(e txnindex.Entry) error {
	return w.whileOwned(func() error { return w.out.appendAbort(e) })
}

func (w *Rewrite) flush() error {
	if len(w.pending) == 0 {
		return nil
	}
	s := w.out
	if err := w.whileOwned(func() error { return s.log.write(s.written.Pos, w.pending) }); err != nil {
		return err
	}
	s.log.wrote(s.written.Pos + int64(len(w.pending)))
	s.written, w.pending = s.End, w.pending[:0]
	return nil
}

// Commit puts the new segment in the place of the old ones, or just removes them if it is
// empty, and returns the bytes saved. The swap is durable with the next checkpoint.
func (w *Rewrite) Commit() (saved int64, err error) {
	if err := w.flush(); err != nil {
		return 0, err
	}
	w.out.FirstAppend, w.out.LastAppend = w.inputs[0].FirstAppend, w.inputs[len(w.inputs)-1].LastAppend
	var with []*segment
	if w.out.End.Pos > 0 {
		with = append(with, w.out)
	}
	l := w.log
	err = w.whileOwned(func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		i, err := l.indexOf(w.inputs)
		if err == nil {
			w.done, saved = true, l.replace(i, i+len(w.inputs), with...)
		}
		return err
	})
	return saved, err
}

// Discard deletes the new segment, unless it has been committed.
func (w *Rewrite) Discard() {
	if w.done {
		return
	}
	w.done = true
	for _, f := range w.out.files() {
		f.retire()
	}
	// What a disowned rewrite wrote goes with the directory, or at the next Restore.
	_ = w.whileOwned(func() error {
		if w.out.remove() != nil {
			w.log.mu.Lock()
			defer w.log.mu.Unlock()
			w.log.garbage = append(w.log.garbage, w.out)
		}
		return nil
	})
}

// Note returns what SetNote was last given, in this process or before the checkpoint.
func (l *Log) Note() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.note
}

// SetNote keeps the cleaner's progress with the list of segments, so that no checkpoint
// has one without the other. The log owns note from then on.
func (l *Log) SetNote(note []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.note = note
}
