package partition

import (
	"cmp"
	"math"
	"time"

	"github.com/oncelog/oncelog/internal/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// DefaultProducerExpiry is how long a partition remembers a silent Kafka producer.
	DefaultProducerExpiry = 24 * time.Hour
	// ProducersMax is how many Kafka producers a partition remembers. Past it the one
	// that has been silent longest is forgotten, unless it has a transaction open.
	ProducersMax = 20_000
	// SessionExpiry and SessionsMax are the same for the sessions of our own clients.
	SessionExpiry = time.Hour
	SessionsMax   = 10_000

	// retriesMax is how many of a producer's latest appends are recognised when sent again.
	retriesMax = 5
	// anySequence is the next sequence of a producer that may start where it likes.
	anySequence = -1
)

// producer is what a partition knows of an idempotent or transactional Kafka producer.
type producer struct {
	Epoch            int16                 `cbor:"1,keyasint"`
	NextSequence     int32                 `cbor:"2,keyasint"`
	Batches          [retriesMax]sentBatch `cbor:"3,keyasint"` // the newest first
	LastTimestamp    int64                 `cbor:"4,keyasint"`
	CoordinatorEpoch int32                 `cbor:"5,keyasint"`
	EndedTxn         uint64                `cbor:"6,keyasint,omitempty"` // the highest number given a marker
}

// sentBatch is a batch that was accepted. Count is zero in an unused slot.
type sentBatch struct {
	_          struct{} `cbor:",toarray"`
	Sequence   int32
	Count      int32
	Base       int64
	AppendTime int64
}

// useProducer returns a producer's state, raised to epoch if that is newer.
func (p *Partition) useProducer(id int64, epoch int16, now shard.Time) *producer {
	fresh := producer{Epoch: epoch, NextSequence: anySequence, LastTimestamp: -1, CoordinatorEpoch: -1}
	pr := p.producers.use(id, now, fresh)
	if epoch > pr.Epoch {
		pr.Epoch, pr.NextSequence, pr.Batches = epoch, 0, [retriesMax]sentBatch{}
	}
	return pr
}

// checkEpoch refuses an epoch older than the producer's. pr may be nil.
func (pr *producer) checkEpoch(id int64, epoch int16) error {
	if pr != nil && epoch < pr.Epoch {
		return fault.New(fault.InvalidProducerEpoch, "producer %d has epoch %d, so epoch %d is fenced", id, pr.Epoch, epoch)
	}
	return nil
}

// retryOf returns the accepted batch that this one repeats, or nil. pr may be nil.
func (pr *producer) retryOf(epoch int16, sequence, count int32) *sentBatch {
	if pr == nil || epoch != pr.Epoch {
		return nil
	}
	for i := range pr.Batches {
		if b := &pr.Batches[i]; b.Sequence == sequence && b.Count == count {
			return b
		}
	}
	return nil
}

// checkSequence refuses a batch that does not follow the producer's last. pr may be nil.
func (pr *producer) checkSequence(id int64, epoch int16, sequence int32) error {
	if pr == nil {
		return nil
	}
	want := pr.NextSequence
	if epoch > pr.Epoch {
		want = 0
	}
	if want != anySequence && sequence != want {
		return fault.New(fault.OutOfOrderSequence, "producer %d sent sequence %d in epoch %d, where %d comes next", id, sequence, epoch, want)
	}
	return nil
}

func (pr *producer) accept(b sentBatch) {
	copy(pr.Batches[1:], pr.Batches[:])
	pr.Batches[0] = b
	pr.NextSequence = (b.Sequence + b.Count) & math.MaxInt32 // Sequences wrap to zero.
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

// retryOf returns the reply to give again, or a refusal, or neither for a new append.
// s may be nil.
func (s *session) retryOf(sequence int64, count int32) (*AppendReply, error) {
	if s == nil || sequence > s[0].Sequence {
		return nil, nil
	}
	for _, a := range s {
		if a.Sequence != sequence || a.Count != count {
			continue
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
	copy(s[1:], s[:])
	s[0] = a
}

// tickCommand brings the clock to a quiet partition, and the leader's producer expiry to any.
type tickCommand struct {
	ProducerExpiry time.Duration `cbor:"1,keyasint,omitempty"`
	// IDCutoff expires the IDs committed at or before it. It needs shard.Rules2.
	IDCutoff shard.Time `cbor:"2,keyasint,omitempty"`
}

func (p *Partition) applyTick(e *shard.Entry, cmd *tickCommand) (any, error) {
	p.state.ProducerExpiry = cmd.ProducerExpiry
	p.expireProducers(e.Clock)
	if cmd.IDCutoff != 0 && e.Rules >= shard.Rules2 {
		p.ids.Expire(cmd.IDCutoff)
	}
	return none, nil
}

func (p *Partition) producerExpiry() time.Duration {
	return cmp.Or(p.state.ProducerExpiry, DefaultProducerExpiry)
}

// expireProducers runs before each entry, so a table passes its limit by one at most.
func (p *Partition) expireProducers(now shard.Time) {
	if p.producersDue(now) {
		p.producers.expire(now.Add(-p.producerExpiry()), now, ProducersMax, func(id int64) bool { return p.txns[id] != nil })
		p.sessions.expire(now.Add(-SessionExpiry), now, SessionsMax, nil)
	}
}

func (p *Partition) producersDue(now shard.Time) bool {
	return p.producers.due(now.Add(-p.producerExpiry()), ProducersMax) || p.sessions.due(now.Add(-SessionExpiry), SessionsMax)
}

// Producers returns the Kafka producers that the partition remembers.
func (p *Partition) Producers() []ProducerInfo {
	p.mu.Lock()
	defer p.mu.Unlock()
	infos := make([]ProducerInfo, 0, p.producers.len())
	for entry := range p.producers.all() {
		infos = append(infos, p.producerInfo(entry.Key))
	}
	return infos
}

func (p *Partition) producerInfo(id int64) ProducerInfo {
	pr := p.producers.get(id)
	info := ProducerInfo{ID: id, Epoch: pr.Epoch, LastSequence: -1, LastTimestamp: pr.LastTimestamp,
		CoordinatorEpoch: pr.CoordinatorEpoch, TxnFirstOffset: -1}
	if pr.Batches[0].Count > 0 {
		info.LastSequence = (pr.NextSequence - 1) & math.MaxInt32
	}
	if txn := p.txns[id]; txn != nil {
		info.TxnFirstOffset, info.TxnNumber = txn.First, txn.Number
	}
	return info
}
