package journal

import "bytes"

// Reference is where a staged record says that the rest of its data is.
type Reference struct {
	Shard uint64
	End   Pos // of the record
	Data  []byte
}

// TakeReferences returns, once, those of the stream as Open found it.
func (j *Journal) TakeReferences() []Reference {
	references := j.references
	j.references = nil
	return references
}

// scan checks a frame's records and notes their references. It returns the position after them.
func (s *findings) scan(f frame) (end Pos, err error) {
	end = f.pos
	err = EachRecord(f.pos, f.payload, func(pos Pos, r Record) error {
		if end = pos + r.Span(); r.Omitted > 0 {
			s.references = append(s.references, Reference{r.Shard, end, bytes.Clone(r.Reference)})
		}
		return nil
	})
	return end, err
}

// end returns the position after the frame's records.
func (f frame) end() Pos {
	if !f.staged {
		return f.pos + Pos(len(f.payload))
	}
	end := f.pos
	_ = EachRecord(0, f.payload, func(_ Pos, r Record) error { // Whoever reads the records meets the error.
		end += r.Span()
		return nil
	})
	return end
}
