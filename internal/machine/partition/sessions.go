package partition

import (
	"math/bits"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// SessionExpiry is how long a partition remembers a silent session of our own clients,
	// which stop retrying well before it.
	SessionExpiry = time.Hour
	// SessionsMax is how many it remembers. Past it a new one is refused until another expires.
	SessionsMax = 500_000
)

// checkRoomForSession refuses a new session that the partition could not remember.
func (p *Partition) checkRoomForSession(e *shard.Entry, id uint64) error {
	if e.Rules < shard.Rules2 || id == 0 || p.sessions.len() < SessionsMax || p.sessions.get(id) != nil {
		return nil
	}
	return fault.New(fault.Busy, "%s remembers the %d clients of the last hour, which is the limit; try again, and use one client for many appends", p, SessionsMax)
}

// session holds the answers to a native client's latest appends, the newest first.
type session [retriesMax]answer

// answer is a reply that may have to be given again. Count is zero in an unused slot.
type answer struct {
	_          struct{} `cbor:",toarray"`
	Sequence   int64
	Base       int64
	Count      int32
	AppendTime int64
	Duplicates []byte // one bit for each record, or nil; never changed once set
}

// stored returns how many offsets the append used.
func (a *answer) stored() int32 {
	n := a.Count
	for _, b := range a.Duplicates {
		n -= int32(bits.OnesCount8(b))
	}
	return n
}

// retryOf returns the reply to give again, or a refusal, or neither for an append to store.
// s may be nil.
func (s *session) retryOf(sequence int64, count int32) (*AppendReply, error) {
	if s == nil || sequence > s[0].Sequence {
		return nil, nil
	}
	for _, a := range s {
		if a.Sequence != sequence || a.Count != count {
			continue
		}
		if a.Base == lostBase {
			return nil, nil
		}
		reply := &AppendReply{Base: a.Base, Count: a.Count, AppendTime: a.AppendTime}
		for i := int32(0); a.Duplicates != nil && i < a.Count; i++ {
			if a.Duplicates[i/8]&(1<<(i%8)) != 0 {
				reply.Duplicates = append(reply.Duplicates, i)
			}
		}
		return reply, nil
	}
	return nil, fault.New(fault.OutOfOrderSequence, "the session is at sequence %d, and %d records at sequence %d repeat none of its last %d appends",
		s[0].Sequence, count, sequence, retriesMax)
}

func (s *session) accept(sequence int64, reply *AppendReply) {
	a := answer{Sequence: sequence, Base: reply.Base, Count: reply.Count, AppendTime: reply.AppendTime}
	if len(reply.Duplicates) > 0 {
		a.Duplicates = make([]byte, (reply.Count+7)/8)
		for _, i := range reply.Duplicates {
			a.Duplicates[i/8] |= 1 << (i % 8)
		}
	}
	for i := range s {
		if s[i].Base == lostBase && s[i].Sequence == sequence {
			s[i] = a
			return
		}
	}
	copy(s[1:], s[:])
	s[0] = a
}
