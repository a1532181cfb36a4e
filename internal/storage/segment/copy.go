package segment

import (
	"context"

	"github.com/oncelog/oncelog/internal/shard"
)

// CopyChecker is the log's part of shard.CopyChecker. It passes over files that are not
// segments, and over indexes, which whoever gets them checks and can rebuild.
func (l *Log) CopyChecker(dir string, data []byte) (shard.PartCheck, error) {
	st, err := decodeState(data)
	if err != nil {
		return nil, err
	}
	listed := make(map[string]meta, len(st.Segments))
	for _, m := range st.Segments {
		listed[m.name(LogSuffix)] = m
	}
	return func(ctx context.Context, part shard.Part) error {
		m, ok := listed[part.Name]
		if !ok {
			return nil
		}
		// The running log has the same file, and knows what has been checked already.
		if v, ok := l.viewOf(m); ok {
			if err := v.checkPart(ctx, part); l.holds(v.segment) {
				v.noteDamage(err)
				return err
			}
		}
		linked := New(l.fs, dir, NewPool(PoolOptions{ReadOnly: true}))
		defer linked.Close()
		return linked.load(state{Segments: []meta{m}})[0].checkPart(ctx, part)
	}, nil
}

// viewOf returns a view of the segment that m describes, if the log still has it.
func (l *Log) viewOf(m meta) (view, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := l.find(m.Base)
	if i == len(l.segments) {
		return view{}, false
	}
	s := l.segments[i]
	return l.fileView(s), s.Base == m.Base && s.Generation == m.Generation && s.written.Pos >= m.End.Pos
}

func (v *view) checkPart(ctx context.Context, part shard.Part) error {
	at, _, err := v.search(func(m Mark) bool { return m.Pos <= part.Offset })
	for end := part.Offset + part.Size; err == nil && at.Pos < end; {
		r, ok := v.segment.checked.find(at.Offset, v.last)
		if !ok {
			limit := min(end, at.Pos+scanBytes)
			if _, r.to, err = v.search(func(m Mark) bool { return m.Pos < limit }); err == nil {
				r, err = v.check(v.segment.checked.trim(run{at, r.to}))
			}
		}
		if at = r.to; err == nil {
			err = context.Cause(ctx)
		}
	}
	return err
}
