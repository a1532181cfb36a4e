package queue

import (
	"fmt"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Lease names one grant of records within a partition. Neither number is ever used twice there.
type Lease struct {
	_ struct{} `cbor:",toarray"`
	// Epoch is the index of the entry that opened or last moved the queue, and Number that of the grant.
	Epoch, Number uint64
}

// Why is the reason for a refusal.
type Why uint8

// The reasons.
const (
	Unknown Why = iota // The queue knows of no such lease on the record.
	Expired            // The lease timed out, or ended with its leader's term or a seek.
	Settled            // The record was settled in another way under this lease.
	InTxn              // An open transaction has accepted the record.
)

// Refusal is a record that was not settled.
type Refusal struct {
	_ struct{} `cbor:",toarray"`
	// Ack is the index of the request's Ack.
	Ack    int
	Offset int64
	Why    Why
}

// Err returns the refusal as an error. name says which record it is, as in `receipt "abc"`.
func (w Why) Err(name string) *fault.Error {
	switch w {
	case Expired:
		return fault.New(fault.LeaseLost, "the lease of %s has ended, and the record may have gone to another worker", name)
	case Settled:
		return fault.New(fault.LeaseLost, "%s has been settled already", name)
	case InTxn:
		return fault.New(fault.ConcurrentTxn, "%s is being accepted by a transaction that has not ended yet", name)
	}
	return fault.New(fault.LeaseLost, "the queue knows of no lease for %s", name)
}

// AppendAck adds a to acks, as part of the last one if it continues that.
func AppendAck(acks []Ack, a Ack) []Ack {
	if n := len(acks); n > 0 {
		if last := &acks[n-1]; last.To == a.From && last.Action == a.Action && last.Lease == a.Lease && last.Delay == a.Delay && last.Reason == a.Reason {
			last.To = a.To
			return acks
		}
	}
	return append(acks, a)
}

func (r Ref) String() string { return fmt.Sprintf("queue %q", r.Name) }
