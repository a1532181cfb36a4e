package partition

import (
	"fmt"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/inspect"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

var _ shard.Stager = (*Partition)(nil)

// anyMarker has the size of every marker.
var anyMarker = batch.BuildMarker(nil, batch.Marker{})

// Stage implements shard.Stager.
func (p *Partition) Stage(s *shard.Staging) {
	c := p.config.Load()
	if c == nil {
		return
	}
	expected := make([]segment.Expected, len(s.Entries))
	for i := range s.Entries {
		expected[i] = expect(&s.Entries[i].Entry, c)
	}
	p.mu.Lock()
	plan := p.log.Plan(segment.Upcoming{Entries: expected, Position: s.Position, Applied: s.Applied, Next: p.state.Ends.Next, BytesMin: s.BytesMin})
	p.mu.Unlock()
	if plan == nil {
		return
	}
	if err := plan.Write(); err != nil && fault.CodeOf(err) != fault.DiskFull {
		p.env.Log.Warn("cannot stage batches, so they go to the journal", "partition", p.String(), "error", err)
	}
	for i, x := range expected {
		if x.Reference != nil {
			s.Entries[i].Omitted, s.Entries[i].Reference = len(x.Batches), x.Reference
		}
	}
}

// expect returns what an entry appends if it is neither refused nor a repeat. Batches that are
// not Altered are the end of the entry's data. A wrong answer costs time, and nothing else.
func expect(e *shard.Entry, c *Config) segment.Expected {
	x := segment.Expected{Index: e.Index, Term: e.Term, Wall: e.Wall}
	switch e.Op {
	case appendEntry.Code():
		var cmd appendCommand
		if x.Unknown = cmd.DecodeCompact(e.Data) != nil || cmd.grant != nil && len(cmd.grant.Duplicates) > 0; !x.Unknown {
			x.Batches, x.Altered = cmd.batches, c.Settings.LogAppendTime
		}
	case copyEntry.Code():
		var cmd copyCommand
		if x.Unknown = cmd.DecodeCompact(e.Data) != nil; !x.Unknown {
			x.Batches, x.KeepsOffsets, x.Next = cmd.Batches, true, cmd.To
		}
	case EndTxn.Code(), ForceEndTxn.Code():
		x.Batches, x.Altered = anyMarker, true
	}
	return x
}

// Hold implements shard.Stager.
func (p *Partition) Hold(position uint64, reference []byte) error {
	return p.log.Hold(position, reference)
}

// Load implements shard.Stager.
func (p *Partition) Load(dst, reference []byte) ([]byte, error) { return p.log.Load(dst, reference) }

// Release implements shard.Stager.
func (p *Partition) Release(position uint64) { p.log.Release(position) }

// VerifyStaged checks the staged batches that a restart would replay on top of a checkpoint's state,
// in a partition that is not open. It returns the place of the first damaged reference, or -1. A repair
// gives up the partition's entries from there on, and must load repaired in place of the state.
func VerifyStaged(in *inspect.Inspector, dir string, state []byte, references [][]byte) (damaged int, repaired []byte, err error) {
	damaged, found, err := segment.VerifyStaged(in, dir, references)
	if found == nil || err != nil {
		return -1, nil, err
	}
	found.Loss = "this write and the partition's later ones, which no checkpoint covers; their offsets are given out again"
	s, err := decodeSaved(state)
	if err != nil {
		return -1, nil, fmt.Errorf("%s: %w", dir, err)
	}
	if c := s.State.Config; c == nil || c.claims() {
		// Other partitions are home to IDs of the lost records. A loss of no offsets has the topic audited.
		s.Lost = joinSpans(append(s.Lost, Span{From: s.State.Ends.High, To: s.State.Ends.High}))
	}
	repaired, err = s.encode()
	return damaged, repaired, err
}
