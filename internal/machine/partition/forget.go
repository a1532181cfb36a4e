package partition

import (
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// forgetEntry makes a partition take records again that it once stored.
var forgetEntry = shard.DefineCommand[forgetCommand, shard.None](&commands, 0x0244, "partition.forgetEntry", (*Partition).applyForget).Since(shard.Rules2)

// lostBase stands for the base offset of an accepted append whose records are lost.
const lostBase = -1

type forgetCommand struct {
	// IDs are fingerprints, one after another. Each stops being remembered or locked.
	IDs []byte `cbor:"1,keyasint,omitempty"`
	// Lost are offsets whose records are gone. A retry of an append that used any is stored again.
	Lost []Span `cbor:"2,keyasint,omitempty"`
	// Term, if set, voids the command under any other leader, which may have stored the IDs again.
	Term uint64 `cbor:"3,keyasint,omitempty"`
}

func (p *Partition) applyForget(e *shard.Entry, cmd *forgetCommand) (any, error) {
	if cmd.Term != 0 && cmd.Term != e.Term {
		return fault.New(fault.NotLeader, "the leader of %s has changed; try again", p), nil
	}
	locked := len(p.locks)
	for b := cmd.IDs; len(b) >= idstore.FingerprintBytes; b = b[idstore.FingerprintBytes:] {
		id := idstore.ReadFingerprint(b)
		delete(p.locks, id)
		if err := p.ids.ForgetPrint(id); err != nil {
			return nil, err
		}
		p.state.ForgotAt = e.Clock
	}
	if len(p.locks) < locked {
		for _, txn := range p.txns {
			// A checkpoint may share the list.
			txn.Locks = slices.DeleteFunc(slices.Clone(txn.Locks), func(id lockedID) bool { return p.locks[id.Print] == nil })
		}
	}
	if len(cmd.Lost) > 0 {
		p.forgetAppends(cmd.Lost)
	}
	return none, nil
}

// forgetAppends takes back what the partition has said of the records at some offsets.
func (p *Partition) forgetAppends(lost []Span) {
	overlaps := func(base int64, count int32) bool {
		return count > 0 && base != lostBase && slices.ContainsFunc(lost, func(s Span) bool { return base < s.To && s.From < base+int64(count) })
	}
	for entry := range p.producers.all() {
		for i, b := range entry.Value.Batches {
			if overlaps(b.Base, b.Count) {
				p.producers.get(entry.Key).Batches[i].Base = lostBase
			}
		}
	}
	for entry := range p.sessions.all() {
		for i, a := range entry.Value {
			if overlaps(a.Base, a.stored()) {
				p.sessions.get(entry.Key)[i].Base = lostBase
			}
		}
	}
	for _, s := range slices.Backward(lost) {
		if s.From < p.state.DataEnd && p.state.DataEnd <= s.To {
			p.state.DataEnd = s.From // A writer may expect the log to end where it does.
		}
	}
	p.lost = slices.DeleteFunc(slices.Clone(p.lost), func(s Span) bool { return slices.Contains(lost, s) })
	p.hasLost.Store(len(p.lost) > 0)
}
