package partition

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

const stateVersion = 1

// beforeAll is earlier than any record's time.
var beforeAll = batch.Time{Millis: math.MinInt64}

// state is the part of the replicated state that is small enough to copy at each Flush.
type state struct {
	Config *Config `cbor:"1,keyasint,omitempty"`
	Ends   Ends    `cbor:"2,keyasint"`
	// DataEnd is one past the last data record ever stored, committed or not.
	DataEnd int64 `cbor:"3,keyasint,omitempty"`
	// DenseFrom is one past the last gap or marker. Unless the topic was ever Compacted,
	// each offset from there to High holds a data record, which saves reading to find out.
	DenseFrom int64 `cbor:"4,keyasint,omitempty"`
	Compacted bool  `cbor:"5,keyasint,omitempty"`
	// Newest is the greatest time stored: to the nanosecond while times must ascend.
	Newest batch.Time `cbor:"6,keyasint"`
	Epoch  int32      `cbor:"7,keyasint,omitempty"` // of the last entry
	Epochs epochs     `cbor:"8,keyasint,omitempty"`
	// Basis counts the holds and changes of settings. What the leader works out from
	// cursors' positions names the basis that it read first, and is void on any other.
	Basis  uint64     `cbor:"9,keyasint,omitempty"`
	Quota  quotaState `cbor:"10,keyasint,omitzero"`
	Writer writer     `cbor:"11,keyasint,omitzero"`
	// ProducerExpiry is zero for the default.
	ProducerExpiry time.Duration `cbor:"12,keyasint,omitempty"`
	// ForgotAt is when IDs were last forgotten early, until they would have expired anyway.
	ForgotAt shard.Time `cbor:"13,keyasint,omitempty"`
	// StrayAt is no earlier than the commit of the last ID that is remembered here and has its home elsewhere.
	StrayAt shard.Time `cbor:"14,keyasint,omitempty"`
	// ForgotOnRequest is when a client last had an ID forgotten.
	ForgotOnRequest shard.Time `cbor:"15,keyasint,omitempty"`
	// Recovered marks a copy that may be old, until the topic has been audited or has shown that it needs no audit.
	Recovered bool `cbor:"16,keyasint,omitempty"`
	// Audit is the token of the audit that has paused the partition, or zero.
	Audit uint64 `cbor:"17,keyasint,omitempty"`
	// WithoutID counts the records that came with no ID while the topic had a window, from version 2 of the rules on.
	WithoutID int64 `cbor:"18,keyasint,omitempty"`
	// Copy is set while the partition is mirrored.
	Copy CopyState `cbor:"30,keyasint,omitzero"`
}

// settle works out the ends that follow from the others.
func (p *Partition) settle() {
	ends := &p.state.Ends
	ends.High = max(ends.High, ends.Start)
	ends.Stable = ends.High
	if len(p.writing) > 0 {
		ends.Stable = max(ends.Start, p.writing[0].HighBefore)
	}
}

// saved is a checkpoint's state, after its version byte.
type saved struct {
	State     state                   `cbor:"1,keyasint"`
	Producers []used[int64, producer] `cbor:"2,keyasint,omitempty"`
	Sessions  []used[uint64, session] `cbor:"3,keyasint,omitempty"`
	Txns      []openTxn               `cbor:"4,keyasint,omitempty"` // by first offset, then producer
	Log       []byte                  `cbor:"5,keyasint,omitempty"`
	IDs       []byte                  `cbor:"6,keyasint,omitempty"`
	// Lost are the offsets that a repair cut out of this replica, until they have been forgotten.
	Lost   []Span       `cbor:"7,keyasint,omitempty"`
	Claims *claim.Saved `cbor:"8,keyasint,omitempty"`
	Queues *queue.Saved `cbor:"9,keyasint,omitempty"`
}

func (s *saved) encode() ([]byte, error) {
	data, err := shard.Marshal(s)
	return append([]byte{stateVersion}, data...), err
}

func decodeSaved(data []byte) (*saved, error) {
	s := &saved{State: state{Newest: beforeAll}}
	switch {
	case len(data) == 0:
		return s, nil
	case data[0] > stateVersion:
		return nil, fault.New(fault.NewerFormat, "a partition's state has version %d, and this build reads up to %d; use a newer oncelog", data[0], stateVersion)
	}
	if err := shard.Unmarshal(data[1:], s); err != nil {
		return nil, fault.New(fault.Damaged, "a partition's state cannot be read: %v", err)
	}
	return s, s.Claims.Check()
}

// capture copies the replicated state, sharing only what is never changed in place.
func (p *Partition) capture() *saved {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &saved{State: p.state, Producers: slices.Collect(p.producers.all()), Sessions: slices.Collect(p.sessions.all()), Lost: p.lost}
	s.Claims = p.claims.Save()
	for _, txn := range p.txns {
		s.Txns = append(s.Txns, *txn)
	}
	slices.SortFunc(s.Txns, func(a, b openTxn) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(a.ProducerID, b.ProducerID))
	})
	return s
}

// Checkpoint implements shard.Machine.
func (p *Partition) Checkpoint() (*shard.Checkpoint, error) {
	s := p.capture()
	log, err := p.log.Checkpoint()
	if err != nil {
		return nil, err
	}
	ids, err := p.ids.Checkpoint()
	if err != nil {
		log.Done(false)
		return nil, err
	}
	queues := p.queues.Checkpoint()
	s.Queues = queues.Saved
	return &shard.Checkpoint{
		Sync: func() (data []byte, err error) {
			if s.Log, err = log.Sync(); err != nil {
				return nil, err
			}
			if s.IDs, err = ids.Sync(); err != nil {
				return nil, err
			}
			if err = queues.Sync(); err != nil {
				return nil, err
			}
			return s.encode()
		},
		Files: func() []shard.File { return slices.Concat(log.Files(), ids.Files(), queues.Files()) },
		Done: func(durable bool) {
			log.Done(durable)
			ids.Done(durable)
			queues.Done(durable)
		},
	}, nil
}

// Restore implements shard.Machine.
func (p *Partition) Restore(data []byte) error {
	s, err := decodeSaved(data)
	if err == nil {
		err = errors.Join(p.log.Restore(s.Log), p.ids.Restore(s.IDs), p.queues.Restore(p.env.FS, p.env.Dir, s.Queues))
	}
	if err != nil {
		return fmt.Errorf("restore %s: %w", p, err)
	}
	p.adopt(s)
	return p.Flush()
}

// adopt replaces the replicated state.
func (p *Partition) adopt(s *saved) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state, p.lost = s.State, s.Lost
	p.hasLost.Store(len(s.Lost) > 0)
	p.claims.Load(s.Claims)
	p.producers.load(s.Producers)
	p.sessions.load(s.Sessions)
	p.txns, p.writing, p.locks = nil, nil, nil
	for i := range s.Txns {
		txn := &s.Txns[i]
		p.openTxn(txn)
		if txn.First >= 0 {
			p.writing = append(p.writing, txn)
		}
		for _, id := range txn.Locks {
			p.lock(id.Print, txn)
		}
	}
	p.setLimits()
}
