package partition

import (
	"fmt"

	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/storage/inspect"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

// Verify checks the files that a checkpoint's state lists, in a partition that is not open.
// A repair that changes anything returns the state to load in its place.
func Verify(in *inspect.Inspector, dir string, data []byte) (repaired []byte, err error) {
	s, err := decodeSaved(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	ends := []int64{s.State.Ends.High}
	for _, txn := range s.Txns {
		ends = append(ends, txn.HighBefore)
	}
	before := len(in.Findings)
	log, err := segment.Verify(in, dir, s.Log, ends)
	if err != nil {
		return nil, err
	}
	for _, f := range in.Findings[before:] {
		if f.Offsets != nil {
			s.State.Compacted = true // Any offset may be a gap from now on.
			s.Lost = append(s.Lost, Span(*f.Offsets))
		}
	}
	s.Lost = joinSpans(s.Lost)
	ids, err := idstore.Verify(in, dir, s.IDs)
	if err != nil {
		return nil, err
	}
	rewound, err := s.Queues.Verify(in, dir)
	if err != nil || log == nil && ids == nil && !rewound {
		return nil, err
	}
	if log != nil {
		s.Log = log
	}
	if ids != nil {
		s.IDs = ids
	}
	return s.encode()
}

// Check reads the segments and remembered IDs of an open partition, and reports their damage to in.
func (p *Partition) Check(in *inspect.Inspector) error {
	if err := p.log.Check(in); err != nil {
		return err
	}
	return p.ids.Check(in)
}
