package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// replay restores each replica and rebuilds its log, applying entries as soon as the
// journal shows them committed, so that they need not all fit in memory.
func (d *Driver) replay() error {
	replicas, touched := map[shard.ID]*replica{}, map[*replica]bool{}
	err := d.checkpointer.Recover(engine.Recovery{
		Restore: func(h *engine.Extent, saved engine.Saved) (err error) {
			// A shard without Raft state is a single node's, which becomes its only voter.
			s := savedRaft{Self: newReplicaID(0, d.cfg.NodeID), Term: saved.Term}
			if len(saved.Raft) == 0 {
				s.Config = foundingConfig([]shard.Founder{{Node: d.cfg.NodeID}}, d.diskID)
			} else if s, err = decodeSavedRaft(saved); err != nil {
				return err
			}
			if s.Self.node() != d.cfg.NodeID {
				return fault.New(fault.PolicyViolation, "the data directory belongs to node %d, not to node %d", s.Self.node(), d.cfg.NodeID)
			}
			r, err := d.restore(h, saved, s)
			if err == nil {
				replicas[h.Spec.ID] = r
			}
			return err
		},
		Replay: func(rec journal.Record) error {
			if r := replicas[shard.ID(rec.Shard)]; r != nil && r.failure() == nil {
				if err := r.replay(rec); err != nil {
					r.fail(fault.New(fault.Damaged, "its records in the journal make no sense: %v", err))
				}
				touched[r] = true
			}
			return nil
		},
		Stop: func(id shard.ID, err error) { replicas[id].fail(err) },
		Flush: func() {
			for r := range touched {
				r.applyCommitted()
			}
			clear(touched)
		},
	})
	d.replicas.Update(replicas)
	for _, r := range replicas {
		if errors.Is(r.failure(), fault.NewerFormat) && err == nil {
			err = r.failure()
		}
	}
	if err != nil {
		return err
	}
	d.recoverClock(replicas)
	return d.clearScratch()
}

func (r *replica) replay(rec journal.Record) error {
	switch {
	case rec.Kind == journal.KindRaftState && len(rec.Data) == 8:
		r.hard = hardState{rec.Term, binary.LittleEndian.Uint64(rec.Data), max(rec.Index, r.hard.commit)}
		return nil
	case rec.Kind == journal.KindRaftEntry || rec.Kind == journal.KindRaftConfig:
		return r.log.append(newEntry(rec.Term, rec.Index, rec.Kind == journal.KindRaftConfig, bytes.Clone(rec.Data)))
	}
	return errors.New("one is of an unknown kind")
}

func (r *replica) applyCommitted() {
	through := min(r.hard.commit, r.log.last())
	if r.failure() != nil || through <= r.applied {
		return
	}
	t := task{replica: r, entries: r.log.between(r.applied, through)}
	if err := t.apply(); err != nil {
		r.fail(err)
		return
	}
	if r.applied, r.config = through, t.config; r.d.logBytes > r.d.cfg.LogBytesMax {
		r.log.trim(through)
	}
}
