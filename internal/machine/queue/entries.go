package queue

import (
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// The entries that a leader proposes to itself.
var (
	// TakeEntry moves the frontier, and grants a lease. With nothing to do it only brings the time.
	TakeEntry = shard.Define[takeCommand, taken](0x028a, shard.ModeCommand, "queue.TakeEntry").Since(shard.Rules2)
	// SettleEntry is a Settle.
	SettleEntry = shard.Define[settleCommand, SettleReply](0x028b, shard.ModeCommand, "queue.SettleEntry").Since(shard.Rules2)
	// ReviveEntry is one step of a RetryDead.
	ReviveEntry = shard.Define[reviveCommand, revived](0x028c, shard.ModeCommand, "queue.ReviveEntry").Since(shard.Rules2)
)

// signature says which Leader made an entry. Reign is random, since a single node's term outlasts a restart.
type signature struct {
	_           struct{} `cbor:",toarray"`
	Term, Reign uint64
}

// span is the offsets in [From, To).
type span struct {
	_        struct{} `cbor:",toarray"`
	From, To int64
}

func appendSpan(spans []span, from, to int64) []span {
	if n := len(spans); n > 0 && spans[n-1].To == from {
		spans[n-1].To = to
		return spans
	}
	return append(spans, span{From: from, To: to})
}

// found is the records that the log has in [From, To).
type found struct {
	Epoch uint64 `cbor:"1,keyasint,omitempty"`
	From  int64  `cbor:"2,keyasint,omitempty"`
	To    int64  `cbor:"3,keyasint,omitempty"`
	Runs  []span `cbor:"4,keyasint,omitempty"`
	// Keys has a hash for each record, or none.
	Keys []uint64 `cbor:"5,keyasint,omitempty"`
}

func (f *found) count() (n int) {
	for _, run := range f.Runs {
		n += int(run.To - run.From)
	}
	return n
}

type keyAt struct {
	_      struct{} `cbor:",toarray"`
	Offset int64
	Key    uint64
}

type takeCommand struct {
	Queue  Ref       `cbor:"1,keyasint"`
	By     signature `cbor:"2,keyasint"`
	Policy Policy    `cbor:"3,keyasint,omitzero"`
	// Ticket lets the leader tell which of its takes have been applied.
	Ticket  uint64        `cbor:"4,keyasint,omitempty"`
	Found   found         `cbor:"5,keyasint,omitzero"`
	Learned []keyAt       `cbor:"6,keyasint,omitempty"`
	Records int           `cbor:"7,keyasint,omitempty"`
	Owner   string        `cbor:"8,keyasint,omitempty"`
	Length  time.Duration `cbor:"9,keyasint,omitempty"`
	// LastAlone gives a record's last attempt a lease of its own if there are more than two, as Kafka does.
	// A record that crashes its worker then takes no others with it when it dies.
	LastAlone bool `cbor:"10,keyasint,omitempty"`
}

type taken struct {
	Lease       Lease         `cbor:"1,keyasint"`
	Length      time.Duration `cbor:"2,keyasint,omitempty"`
	Ranges      []Range       `cbor:"3,keyasint,omitempty"`
	Uncommitted bool          `cbor:"4,keyasint,omitempty"`
}

type settleCommand struct {
	By      signature     `cbor:"1,keyasint"`
	Request SettleRequest `cbor:"2,keyasint"`
}

type reviveCommand struct {
	Queue   Ref    `cbor:"1,keyasint"`
	Spans   []span `cbor:"2,keyasint,omitempty"`
	Discard bool   `cbor:"3,keyasint,omitempty"`
}

// revived has the offset to go on from, or -1.
type revived struct {
	Count   int64 `cbor:"1,keyasint,omitempty"`
	Copying int64 `cbor:"2,keyasint,omitempty"`
	Next    int64 `cbor:"3,keyasint,omitempty"`
}
