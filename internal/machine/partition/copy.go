package partition

import (
	"context"
	"fmt"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// A mirrored partition takes only copies of its source's batches, each at its own offset. Ends.Next is
// how far the copy has got, so that is stored by the same entry as the records.

// The messages of a mirrored partition. Each is safe to send again.
var (
	// TellCopy says how far the copy has got.
	TellCopy = shard.DefineQuery[shard.None, CopyProgress](&requests, 0x02d0, "partition.TellCopy", (*Partition).tellCopy).Since(shard.Rules2)
	// TellQueue says whether a queue.Follow is worth sending.
	TellQueue = shard.DefineQuery[queue.Ref, queue.Following](&requests, 0x02d3, "partition.TellQueue", (*Partition).tellQueue).Since(shard.Rules2)
	// NoteSourceEnd raises the offset at which promotion will open the partition.
	NoteSourceEnd = shard.DefineDecision[int64, shard.None](&commands, 0x02d1, "partition.NoteSourceEnd", (*Partition).noteSourceEnd).Since(shard.Rules2)

	copyEntry = shard.DefineRawCommand[copyCommand, shard.None](&commands, 0x02d2, "partition.copyEntry", (*Partition).applyCopy).Since(shard.Rules2)
)

// Mirroring is what a partition knows of its topic's mirror. The zero value is a topic that takes writes.
type Mirroring struct {
	Name string `cbor:"1,keyasint,omitempty"`
	// Copying is false while the mirror is paused, and once it has stopped or been deleted.
	Copying bool `cbor:"2,keyasint,omitempty"`
}

// CopyState is what a mirrored partition keeps of its source.
type CopyState struct {
	// Begun says that the log has been given the source's start.
	Begun bool `cbor:"1,keyasint,omitempty"`
	// Epoch is the source's leader epoch at the last offset copied, or -1.
	Epoch int32 `cbor:"2,keyasint,omitempty"`
	// SourceEnd is the highest high watermark that the source is known to have had.
	SourceEnd int64 `cbor:"3,keyasint,omitempty"`
	// CurrentMs is a Unix time at which the source had committed nothing past Ends.Next, or else when the copy began.
	CurrentMs int64 `cbor:"4,keyasint,omitempty"`
	Bytes     int64 `cbor:"5,keyasint,omitempty"` // copied in all
}

// CopyProgress is how far a copy has got: every committed record of the source below Ends.Next.
type CopyProgress struct {
	CopyState
	Ends Ends `cbor:"20,keyasint"`
}

// CopyProgress answers the TellCopy message from this replica.
func (p *Partition) CopyProgress() CopyProgress {
	v := p.show()
	return CopyProgress{CopyState: v.Copy, Ends: v.Ends}
}

func (p *Partition) tellCopy(context.Context, *shard.None) (*CopyProgress, error) {
	return new(p.CopyProgress()), nil
}

func (p *Partition) tellQueue(_ context.Context, ref *queue.Ref) (*queue.Following, error) {
	return p.queues.Following(*ref), nil
}

func (c *Config) mirrored() bool { return c != nil && c.Mirror.Name != "" }

// checkWritable refuses what only the mirror may do. A topic is mirrored from its creation
// or never, so a leader's check is as good as one in Apply.
func (p *Partition) checkWritable(c *Config) error {
	if c.mirrored() {
		return fault.Mirrored(p.env.Spec.Name, c.Mirror.Name)
	}
	return nil
}

func (p *Partition) checkCopying(c *Config) error {
	switch {
	case c == nil:
		return p.errUnconfigured()
	case !c.Mirror.Copying:
		return fault.New(fault.WriterFenced, "%s takes no copies: its mirror has been paused, promoted or deleted", p)
	}
	return nil
}

func (p *Partition) noteSourceEnd(_ *shard.Entry, end *int64) (*shard.None, error) {
	if p.state.Config == nil {
		return nil, p.errUnconfigured()
	}
	if !p.state.Config.mirrored() { // The sender would go on to copy a position that new records may lie below.
		return nil, p.checkCopying(p.state.Config)
	}
	p.state.Copy.SourceEnd = max(p.state.Copy.SourceEnd, *end)
	return none, nil
}

// promote opens the log past every offset that the source is known to have used.
func (p *Partition) promote() {
	p.skipTo(p.state.Copy.SourceEnd)
	p.state.Copy = CopyState{}
}

// skipTo leaves the offsets up to next unused.
func (p *Partition) skipTo(next int64) {
	if st := &p.state; next > st.Ends.Next {
		st.Ends.Next, st.DenseFrom = next, next
	}
}

func (p *Partition) applyCopy(e *shard.Entry) (any, error) {
	var cmd copyCommand
	if err := cmd.DecodeCompact(e.Data); err != nil {
		return nil, fmt.Errorf("decode entry %d of %s: %w", e.Index, p, err)
	}
	if cmd.grant != nil {
		p.claims.Retire(cmd.grant.Retired)
	}
	stored, refusal, err := p.decideCopy(e, &cmd)
	switch {
	case cmd.grant == nil:
	case stored && p.state.Config.dedups():
		p.claims.Stored(cmd.grant, claim.Txn{})
	default:
		p.claims.NotStored(cmd.grant)
	}
	if refusal != nil {
		return refusal, nil
	}
	return none, err
}

func (p *Partition) decideCopy(e *shard.Entry, cmd *copyCommand) (stored bool, refusal, err error) {
	st := &p.state
	if refusal := p.checkCopying(st.Config); refusal != nil {
		return false, refusal, nil
	}
	switch begins := cmd.Begin && !st.Copy.Begun; {
	case begins, st.Copy.Begun && cmd.From == st.Ends.Next:
	case st.Copy.Begun && cmd.To <= st.Ends.Next:
		return false, nil, nil // It is a repeat.
	default:
		return false, fault.New(fault.OffsetConflict, "the copy goes on from offset %d, but %s has got to %d", cmd.From, p, st.Ends.Next), nil
	}
	s := getScratch()
	defer s.release()
	if refusal, err = p.checkCopiedIDs(e, cmd, s); refusal != nil || err != nil {
		return false, refusal, err
	}

	start := st.Ends.Start
	if !st.Copy.Begun { // What lay below the source's start was deleted, so a reader there has missed records.
		st.Copy.Begun, st.Ends.Start, st.Ends.Deleted = true, cmd.From, cmd.From
	}
	p.skipTo(cmd.From)
	for b := range batch.All(cmd.Batches) {
		p.skipTo(b.BaseOffset())
		if err := p.store(e, b); err != nil {
			return false, nil, err
		}
		st.Ends.Next, st.DataEnd, st.Newest = st.Ends.High, st.Ends.High, later(st.Newest, batch.Time{Millis: b.MaxTimestamp()})
		if b.Count() <= b.LastOffsetDelta() {
			st.DenseFrom = st.Ends.High
		}
	}
	p.skipTo(cmd.To)
	if cmd.Start > st.Ends.Start {
		st.Ends.Start, st.Ends.Deleted = cmd.Start, max(st.Ends.Deleted, cmd.deleted)
	}
	if p.settle(); st.Ends.Start != start {
		p.trimQueues(e.Wall)
	}
	st.Copy = CopyState{Begun: true, Epoch: cmd.Epoch, SourceEnd: max(st.Copy.SourceEnd, cmd.SourceEnd, cmd.To),
		CurrentMs: cmd.CurrentMs, Bytes: st.Copy.Bytes + int64(len(cmd.Batches))}
	p.counted.RecordsIn += int64(cmd.count)
	p.counted.BytesIn += int64(len(cmd.Batches))
	return true, nil, p.rememberIDs(cmd.prints, s.verdicts, nil, e.Clock)
}

// checkCopiedIDs fills s.verdicts. A copy stores its duplicates too, so they only say which IDs are new.
func (p *Partition) checkCopiedIDs(e *shard.Entry, cmd *copyCommand, s *scratch) (refusal, err error) {
	s.verdicts = s.verdicts[:0]
	switch c := p.state.Config; {
	case !c.dedups():
		return nil, nil
	case cmd.version != c.Version && cmd.count > 0, cmd.grant != nil && cmd.grant.Since != c.Homes.Since:
		return p.errSettingsChanged(), nil
	case cmd.grant != nil:
		return cmd.grant.Fenced(e), nil
	}
	_, refusal, err = p.findDuplicates(&idList{prints: cmd.prints}, nil, s)
	return refusal, err
}
